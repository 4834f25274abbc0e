"""Tell kerchunk references from other JSON, which is text."""

import re

_ZARR_KEY = rb'"(?:[^"]*/)?(?:\.z(?:group|array|attrs|metadata)|zarr\.json)"\s*:'
_CHUNK_KEY = rb'"[^"]+/\d+(?:\.\d+)*"\s*:\s*(?:\[\s*"|"base64:)'
_STORE = rb"\{\s*(?:%b|%b)" % (_ZARR_KEY, _CHUNK_KEY)
_SCALARS = rb'(?:"[^"]*"\s*:\s*(?:\d+|"[^"]*"|\{\s*\}|\[\s*\])\s*,\s*)*'
_SECTION = rb'"refs"\s*:\s*%b|"gen"\s*:\s*\[\s*\{\s*"(?:key|url|offset|length|dimensions)"' % _STORE
# There may be too many templates for the keys to show.
_TEMPLATES = rb'"templates"\s*:\s*\{(?=.*(?:%b|://|"\s*:\s*"[^"]*(?:/|\.nc)))\s*"[^"]*"\s*:\s*"' % _ZARR_KEY
_START = rb'%b|\{\s*%b(?:%b)|\{\s*(?:"version"\s*:\s*1\s*,\s*%b|(?=.*%b)"templates")' % (
    _STORE,
    _SCALARS,
    _SECTION,
    _TEMPLATES,
    _ZARR_KEY,
)


def are_references(head: bytes, suffix: str) -> bool:
    """Whether a file starts as references do, and not as lines of JSON."""
    if suffix.lower() in (".jsonl", ".ndjson"):  # each line may be a whole set of references
        return False
    start = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    return start[:1] == b"{" and bool(re.match(_START, start, re.DOTALL)) and b"}\n{" not in start
