"""Whether quotes inside fields are doubled, or have a backslash before them."""

import re


def has_backslash_escapes(text: str, delimiter: str) -> bool:
    """Whether the rows around the first `\\"` are well quoted for longer that way than the usual way."""
    at = text.find('\\"')
    line = max(text.rfind("\n", 0, at), text.rfind("\r", 0, at)) + 1
    end = f"{re.escape(delimiter)}\r\n"
    doubled = rf'"(?:[^"]++|"")*+"|[^"{end}]*+'
    # A TSV is seldom quoted at all, so a backslash outside quotes is text there.
    bare = rf'[^"{end}]*+' if delimiter == "\t" else rf'(?:[^"\\{end}]++|\\.)*+'
    escaped = rf'"(?:[^"\\]++|\\.)*+"|{bare}'

    def reach(field: str, start: int) -> int:
        fields = re.compile(rf"(?:(?:{field})(?:[{end}]|\Z))*+", re.DOTALL).match(text, start)
        return fields.end() if fields else start

    # The line may begin inside a field, so the top of the text is tried too.
    return at >= 0 and max(reach(escaped, 0), reach(escaped, line)) > max(
        at, reach(doubled, 0), reach(doubled, line)
    )
