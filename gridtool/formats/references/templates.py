"""The little of Jinja that references use. A template is only parsed and walked, so none of it is run."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_LONGEST = 4096
_PADDED = re.compile(r"%0?\d{0,2}d")


def render(template: str, names: Mapping[str, Any], may_call: bool = True) -> str:
    """Fill in each `{{ }}`, or raise ValueError. `may_call` lets it use other templates, which may not."""
    parts = _parsed(template)
    text = "".join([it if isinstance(it, str) else str(_value(it, names, may_call)) for it in parts])
    if len(text) > _LONGEST:
        raise ValueError(f"the template {template!r:.60} gives too long a text")
    return text


@lru_cache(256)
def _parsed(template: str) -> list[str | ast.expr]:
    if len(template) > _LONGEST or "{%" in template or "{#" in template:
        raise ValueError(f"the template {template!r:.60} is more than names and arithmetic")
    parts = enumerate(re.split(r"\{\{(.*?)\}\}", template))
    try:
        return [ast.parse(it.strip(), mode="eval").body if n % 2 else it for n, it in parts]
    except (SyntaxError, MemoryError):
        raise ValueError(f"the template {template!r:.60} cannot be parsed") from None


def _value(node: ast.expr, names: Mapping[str, Any], may_call: bool) -> object:
    match node:
        case ast.Constant(int() | str() as value):
            return value
        case ast.Name(name) if name in names and "{{" not in str(names[name]):
            return names[name]
        case ast.Call(ast.Name(name), [], keywords) if may_call and name in names:
            given = {str(it.arg): _value(it.value, names, False) for it in keywords}
            return render(str(names[name]), given, False)
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            a, b = _value(left, names, may_call), _value(right, names, may_call)
            if isinstance(a, int) and isinstance(b, int) and max(abs(a), abs(b)) < 2**63:
                return _OPERATORS[type(op)](a, b)
            if isinstance(op, ast.Mod) and isinstance(a, str) and _PADDED.fullmatch(a):
                return a % b
    raise ValueError(f"a template has {ast.unparse(node)!r:.60}, which is not a known name or arithmetic")
