"""Repeat CORPUS up to BYTES in DEST: its records if KIND is long, or else the lines of their text."""

import gzip
import json
import sys

corpus, kind, size, dest = sys.argv[1:]
with open(dest, "wb") as out:
    while out.tell() < int(size):
        with (gzip.open if corpus.endswith(".gz") else open)(corpus, "rb") as records:
            for record in records:
                if kind == "long":
                    out.write(record)
                else:
                    lines = json.loads(record)["text"].splitlines()
                    out.write("".join(f"{it}\n" for it in lines if it.strip()).encode(errors="replace"))
                if out.tell() >= int(size):
                    break
