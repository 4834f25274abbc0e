"""Users' text, made safe to show."""

import os
import shlex
from collections.abc import Iterable


def printable(text: object) -> str:
    """`text` with control characters spelled out, so that a name from a file cannot drive a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def quoted(word: str) -> str:
    """Control characters cannot be printed as they are, so they take the shell's $'...' escapes."""
    if word.isprintable():
        return shlex.quote(word)
    plain = set(range(32, 127)) - set(b"\\'!")
    return "$'" + "".join(chr(it) if it in plain else f"\\{it:03o}" for it in os.fsencode(word)) + "'"


def command_words(verb: str, paths: Iterable[str], options: Iterable[str] = ()) -> list[str]:
    """A gridtool command as a shell needs it written. No path may pass for an option."""
    safe = (f"./{it}" if it.startswith("-") else it for it in paths)
    return list(map(quoted, ["gridtool", verb, *safe, *options]))
