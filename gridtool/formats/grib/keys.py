"""Which keys a message has."""

from gridtool.formats.grib.library import eccodes, opened


def key_names(message: bytes, namespace: str | None = None) -> list[str]:
    """Those of one of ecCodes' namespaces, or else all that are stored in the message."""
    codes, names = eccodes(), []
    with opened(message) as handle:
        keys = codes.codes_keys_iterator_new(handle, namespace)
        try:
            if namespace is None:
                codes.codes_skip_computed(keys)
            while codes.codes_keys_iterator_next(keys):
                names.append(codes.codes_keys_iterator_get_name(keys))
        finally:
            codes.codes_keys_iterator_delete(keys)
    return names
