"""Places on the unit sphere."""

import numpy as np

from gridtool.model.arrays import Values

EARTH_KM = 6371.0088  # the mean radius


def vectors(latitude: Values, longitude: Values) -> Values:
    """With x, y and z along a new last axis. NaN where either is no angle, such as an unmarked fill."""
    is_known = (abs(latitude) <= 90.001) & (abs(longitude) <= 720)
    north, east = (np.radians(np.where(is_known, it, np.nan), dtype=float) for it in (latitude, longitude))
    radius = np.cos(north)
    return np.stack([radius * np.cos(east), radius * np.sin(east), np.sin(north)], axis=-1)


def angles(places: Values) -> tuple[Values, Values]:
    x, y, z = np.moveaxis(places, -1, 0)
    return np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x))


def length(offsets: Values) -> Values:
    return np.asarray(np.sqrt(np.einsum("...i,...i", offsets, offsets)))


def kilometres(a: Values, b: Values) -> Values:
    return np.asarray(2 * EARTH_KM * np.arctan2(length(a - b), length(a + b)))
