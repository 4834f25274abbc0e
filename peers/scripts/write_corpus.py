"""Write at least BYTES of JSONL from the sources of Python and its packages, repeated if they are too few."""

import json
import sys
import sysconfig
from itertools import cycle
from pathlib import Path

PIECE = 1850  # characters, which make a record of about 2 kB

path, size = sys.argv[1], float(sys.argv[2])
sources = sorted(
    {it for name in ("stdlib", "purelib") for it in Path(sysconfig.get_path(name)).rglob("*.py")}
)
with open(path, "wb") as file:
    number = 0
    for source in cycle(sources):
        text = source.read_text("utf-8", "replace")
        for start in range(0, len(text), PIECE):
            record = {"id": number, "source": source.name, "text": text[start : start + PIECE]}
            file.write(json.dumps(record).encode() + b"\n")
            number += 1
        if file.tell() >= size:
            break
