"""How a problem names the step where it lies."""

from collections.abc import Iterable

from gridtool.model import roles
from gridtool.model.dataset import Dataset
from gridtool.recipe.times.timeline import find_timeline


def at_step(dataset: Dataset, step: Iterable[tuple[str, int]]) -> str:
    """Such as " at 2024-01-02 06:00", from positions along dimensions. Without any, it is empty."""
    text = ", ".join(_label(dataset, *it) for it in step)
    return text and f" at {text}"


def _label(dataset: Dataset, dim: str, at: int) -> str:
    own, box = dataset.coordinate(dim), (slice(at, at + 1),)
    if own and roles.is_duration(own):
        return f"{dim} {own.data.read(box)[0]:g} {own.text('units')}"
    if timeline := find_timeline([dataset], dim):
        return timeline.clock.text(timeline.parts[0].read(box)[0])
    return f"{dim}[{at}]"
