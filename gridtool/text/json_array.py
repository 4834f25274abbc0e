"""Tell a file that is one JSON array from lines that begin with a bracket."""

import json

from gridtool.sizes import KiB
from gridtool.text.file import TextFile

_WINDOW_BYTES = 64 * KiB
_LONGEST_TOKEN = 12  # where the window cuts a number, a word or an escape, the error lies this near its end


def is_json_array(file: TextFile, start: int, encoding: str, is_jsonl: bool) -> bool:
    """In JSONL, an array on one line is a record."""

    def window(offset: int) -> str:
        return file.read(offset, offset + _WINDOW_BYTES).decode(encoding, "replace")

    if not file.read(start, start + 256).decode(encoding, "replace").lstrip().startswith("["):
        return False
    head, is_whole = window(start).strip(), start + _WINDOW_BYTES >= file.size
    try:
        json.loads(head)
    except RecursionError:
        return False
    except json.JSONDecodeError as error:
        is_cut = error.msg.startswith("Unterminated string") or error.pos >= len(head) - _LONGEST_TOKEN
        if is_whole or not is_cut or error.msg == "Extra data":
            return False
    else:
        if not is_whole and window(start + _WINDOW_BYTES).strip():
            return False
    if "\n" in head or "\r" in head:
        return True
    before = ""
    for offset in range(start, file.size, _WINDOW_BYTES):  # to the end of the first line
        text = before + window(offset)
        line, ending, rest = text.lstrip().partition("\n")
        if ending and (rest + window(offset + _WINDOW_BYTES)).strip():
            return not line.rstrip().endswith("]")
        before = line.rstrip()[-1:]
    return not is_jsonl
