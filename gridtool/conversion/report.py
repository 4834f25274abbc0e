"""What a conversion did, or would do."""

from dataclasses import dataclass
from typing import Literal

from gridtool.conversion.budget import Plan
from gridtool.formats.registry import is_flat
from gridtool.formats.schema import dtype_name
from gridtool.formats.sink import Sink
from gridtool.model.boxes import Shape
from gridtool.model.dataset import base_name

Status = Literal["converted", "appended", "up to date", "planned"]


@dataclass(frozen=True)
class VariableReport:
    name: str
    dims: tuple[str, ...]
    shape: Shape
    dtype: str
    chunks: Shape | None  # None in the raw layout
    order: str
    passes: int
    stage: str  # where values wait between two passes: "none", "memory" or "spill"


@dataclass(frozen=True)
class Conversion:
    dest: str
    to: str
    status: Status
    codec: str
    variables: list[VariableReport]
    sources: int
    source_bytes: int
    value_bytes: int
    stored_bytes: int  # an estimate, in a dry run
    peak_bytes: int  # as planned
    spill_bytes: int
    seconds: float
    notes: tuple[str, ...]


def variable_reports(sink: Sink, plan: Plan) -> list[VariableReport]:
    return [
        VariableReport(
            name=name,
            dims=tuple(map(base_name, variable.dims)),
            shape=variable.shape,
            dtype=dtype_name(variable.dtype),
            chunks=None if is_flat(sink.kind) else sink.layouts[name].chunks,
            order=sink.layouts[name].order,
            passes=1 if route.stage == "none" else 2,
            stage=route.stage,
        )
        for name, variable in sink.dataset.variables.items()
        if (route := plan.routes.get(name))
    ]
