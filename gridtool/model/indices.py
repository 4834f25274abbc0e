"""Variables whose numbers are positions along a dimension: a mesh's connectivity, a radar's ray numbers."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from gridtool.model.dataset import Attrs, Dataset, Variable, base_name, group_of, look_up
from gridtool.model.packing import fill_value
from gridtool.model.roles import referenced_by


@dataclass(frozen=True)
class IndexVariable:
    name: str
    dim: str
    first: int = 0  # the number of the dimension's first position
    # A neighbour may be absent, as at the edge of a mesh, and this number says so. A corner may not.
    absent: Any = None
    # A run's "start" and "end" are both inside it. "counts" tell positions only by adding up.
    kind: Literal["position", "start", "end", "counts"] = "position"


# Conventions that go by names alone. Each `name` here is a pattern.
_NAMED = [
    # CfRadial
    IndexVariable("sweep_start_ray_index", "time", kind="start"),
    IndexVariable("sweep_end_ray_index", "time", kind="end"),
    IndexVariable("r_calib_index", "r_calib"),
    IndexVariable("ray_start_index", "n_points", kind="counts"),
    # MPAS
    IndexVariable("cellsOn(Cell|Edge|Vertex)", "nCells", first=1, absent=0),
    IndexVariable("edgesOn(Edge|Vertex)", "nEdges", first=1, absent=0),
    IndexVariable("edgesOnCell", "nEdges", first=1),
    IndexVariable("verticesOn(Cell|Edge)", "nVertices", first=1),
    # ICON
    IndexVariable("neighbor_cell_index|adjacent_cell_of_edge|cells_of_vertex", "cell", first=1, absent=-1),
    IndexVariable("edge_of_cell|edges_of_vertex", "edge", first=1),
    IndexVariable("vertex_of_cell|edge_vertices|vertices_of_vertex", "vertex", first=1),
    # FVCOM and ESMF
    IndexVariable("nv", "node", first=1),
    IndexVariable("nbe|nbve", "nele", first=1, absent=0),
    IndexVariable("elementConn", "nodeCount", first=1),
]
_ANY_NAMED = re.compile("|".join(it.name for it in _NAMED))
# What such a variable still is after a renaming, as in "cellsOnCell along cell".
_RENAMED = "renamed_index"
_CONNECTIVITY = re.compile(r"[a-z]+_(node|edge|face|volume)_connectivity")


def indices(dataset: Dataset) -> list[IndexVariable]:
    found = {index.name: index for index in (*_named(dataset), *_of_meshes(dataset))}
    numbers = (it for it in found.values() if dataset.variables[it.name].dtype.kind in "iuf")
    return [*numbers, *_of_geometries(dataset)]


def marks_for_renaming(dataset: Dataset, new: Callable[[str], str]) -> dict[str, Attrs]:
    """Attributes by which the indices that go by names alone are still known under `new` names."""
    return {
        it.name: {_RENAMED: f"{_known_as(dataset, it.name)[0]} along {base_name(new(it.dim))}"}
        for it in _named(dataset)
        if (new(it.name), new(it.dim)) != (it.name, it.dim)
    }


def _known_as(dataset: Dataset, name: str) -> tuple[str, str]:
    """A variable's name by convention, and the dimension that it counts if that was renamed."""
    former, _, dim = dataset.variables[name].text(_RENAMED).partition(" along ")
    return former or base_name(name), dim


def _named(dataset: Dataset) -> Iterator[IndexVariable]:
    for name, variable in dataset.variables.items():
        known_as, along = _known_as(dataset, name)
        if name in dataset.dims or not _ANY_NAMED.fullmatch(known_as):
            continue
        usual = next(it for it in _NAMED if re.fullmatch(it.name, known_as))
        if dim := look_up(along or usual.dim, group_of(name), dataset.dims):
            yield replace(usual, name=name, dim=dim, first=_first(variable, usual.first))


def _of_meshes(dataset: Dataset) -> Iterator[IndexVariable]:
    """UGRID. A mesh names its connectivity, which outlives it under `--vars` and then has only its role."""
    variables = dataset.variables
    roles = {name: (None, it.text("cf_role")) for name, it in variables.items() if "cf_role" in it.attrs}
    named: dict[str, tuple[str | None, str]] = {
        path: (mesh, role)
        for mesh, (_, own) in roles.items()
        if own == "mesh_topology"
        for role in filter(_CONNECTIVITY.fullmatch, variables[mesh].attrs)
        for path in referenced_by(dataset, mesh, (role,))
    }
    for name, (mesh, role) in (roles | named).items():
        variable = variables[name]
        if role == "location_index_set":
            mesh, place = next(iter(referenced_by(dataset, name, ("mesh",))), None), variable.text("location")
        elif match := _CONNECTIVITY.fullmatch(role):
            place = match[1]
        else:
            continue
        is_neighbour = re.match(r"(edge|face)_face|volume_volume|node_(?!node)", role)
        absent = fill_value(variable) if is_neighbour else None
        if dim := _mesh_dim(dataset, mesh, place):
            yield IndexVariable(name, dim, _first(variable, 0), absent)


def _mesh_dim(dataset: Dataset, mesh: str | None, place: str) -> str | None:
    """The dimension that counts a mesh's nodes, edges or faces."""
    variables, holders, corners = dataset.variables, [], f"{place}_node_connectivity"
    if mesh:
        if dim := look_up(variables[mesh].text(f"{place}_dimension"), group_of(mesh), dataset.dims):
            return dim
        holders = referenced_by(dataset, mesh, (f"{place}_coordinates", corners))
    elif place != "node":
        holders = [name for name, it in variables.items() if it.text("cf_role") == corners]
    dims = [dim for name in holders for dim in variables[name].dims[:1]]
    dims += [dim for dim in dataset.dims if place in base_name(dim).lower() and "max" not in dim.lower()]
    dims += [dim for it in variables.values() if it.text("location") == place for dim in it.dims[-1:]]
    return max(dims, key=dataset.dims.__getitem__, default=None) if not holders else next(iter(dims), None)


def _of_geometries(dataset: Dataset) -> Iterator[IndexVariable]:
    """CF's lines and polygons, whose nodes belong to them by count."""
    for name in (name for name, it in dataset.variables.items() if "geometry_type" in it.attrs):
        counts = referenced_by(dataset, name, ("node_count", "part_node_count"))
        for path in (*counts, *referenced_by(dataset, name, ("node_coordinates",))) if counts else ():
            yield from (IndexVariable(counts[0], dim, kind="counts") for dim in dataset.variables[path].dims)


def _first(variable: Variable, default: int) -> int:
    given = str(np.ravel(variable.attrs.get("start_index", default))[0])
    return int(float(given)) if re.fullmatch(r"[01](\.0*)?", given) else default
