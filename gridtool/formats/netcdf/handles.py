"""Names for what h5py and netCDF4 hand out. Both are loaded late, and h5py says nothing of its types."""

from typing import Any, TypeAlias

H5Object: TypeAlias = Any  # a file, group or dataset, of h5py's high level or its low one
H5Properties: TypeAlias = Any  # how a dataset was created
H5Space: TypeAlias = Any  # a shape, with a selection in it
NcObject: TypeAlias = Any  # netCDF4's file, group or variable
