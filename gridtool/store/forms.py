"""Hold stored JSON to the form that its reader expects. A checksum shows only that it is as it was written.

A form is a type, a range of integers, a tuple of allowed values, a list of the one form that every item has,
a dict of the forms of its keys (`...` stands for every key), or a function that says whether a value will do.
"""

from collections.abc import Callable
from typing import Any

COUNT = range(2**63)
FLAG = (False, True)
MOST_NESTING = 64
_ABSENT = object()


def check_form(value: Any, form: Any, where: str = "") -> None:
    """Raise a ValueError that names the first field that does not fit."""
    if isinstance(form, dict) and isinstance(value, dict):
        for key, own in (dict.fromkeys(value, form[...]) if ... in form else form).items():
            check_form(value.get(key, _ABSENT), own, f"{where}.{key}" if where else key)
    elif isinstance(form, list) and isinstance(value, list):
        for item in value:
            check_form(item, form[0], where)
    elif not _is(value, form):
        raise ValueError(f"{where[:80]!r} is missing, of the wrong type or out of range")


def fits(value: Any, form: Any) -> bool:
    try:
        check_form(value, form)
    except ValueError:
        return False
    return True


def optional(form: Any) -> Callable[[Any], bool]:
    """For a key that may be left out."""
    return lambda value: value is _ABSENT or fits(value, form)


def some_of(forms: dict[str, Any]) -> Callable[[Any], bool]:
    """A dict with any of these keys, and no others."""
    return lambda value: (
        isinstance(value, dict) and all(fits(it, forms.get(key)) for key, it in value.items())
    )


def is_shallow(value: Any, levels: int = MOST_NESTING) -> bool:
    if not isinstance(value, dict | list | tuple):
        return True
    items = value.values() if isinstance(value, dict) else value
    return levels > 0 and all(is_shallow(item, levels - 1) for item in items)


def _is(value: Any, form: Any) -> bool:
    if isinstance(form, type):
        return type(value) is form
    if isinstance(form, range):
        return type(value) is int and value in form
    if isinstance(form, tuple):
        return value in form
    return callable(form) and bool(form(value))
