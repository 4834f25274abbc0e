"""A Loader's place in its epochs, as a checkpoint holds it."""

from collections.abc import Mapping
from typing import Literal, Self

from gridtool.errors import GridtoolError
from gridtool.store.typed import Count, Versioned, check_version, plain, typed

VERSION = 2


class LoaderState(Versioned, frozen=True):
    epoch: Count
    position: Count
    length: Count
    seed: int
    shuffle: bool | Literal["blocks"]
    blocks: list[int] | None
    dataset: dict[str, str] | None = None  # version 1 did not know its dataset

    def check_fits(self, own: Self) -> None:
        """Refuse a state whose position would mean other samples to the loader whose state is `own`."""
        for name in ("length", "seed", "shuffle", "blocks"):
            if (was := getattr(self, name)) != (now := getattr(own, name)):
                raise GridtoolError(f"the state was saved with {name} {was}, but this loader has {now}")
        if any((own.dataset or {}).get(name, it) != it for name, it in (self.dataset or {}).items()):
            raise GridtoolError(
                "the state was saved with another dataset, or with these samples or files in another order; "
                'to resume at its position all the same, delete its "dataset"'
            )
        if self.position > self.length:
            raise GridtoolError(f"the state's position, {self.position}, is past the end of the dataset")


def read_state(state: Mapping[str, object]) -> LoaderState:
    try:
        fields = plain(dict(state))  # a checkpoint may give its numbers back as NumPy's
        check_version("this loader state", typed(fields, Versioned).version, VERSION, "version")
        return typed(fields, LoaderState, strict=False)
    except (ValueError, TypeError) as error:
        raise GridtoolError(f"this is not a Loader's state_dict: {error}") from None
