"""The characters that typesetting puts in place of a minus."""

import re

# The minus sign, its small and full-width forms, the en dash, the figure dash and two hyphens.
MINUS_SIGNS = "\u2212\ufe63\uff0d\u2013\u2012\u2010\u2011"
# Inference sees a file's bytes as Latin-1, so they are also listed as UTF-8 and cp1252 spell them.
_UNDECODED = [*(sign.encode().decode("latin-1") for sign in MINUS_SIGNS), "\x96"]
_MINUS = re.compile("|".join([*MINUS_SIGNS, *_UNDECODED]))


def with_plain_minus(text: str) -> str:
    return text if text.isascii() else _MINUS.sub("-", text)
