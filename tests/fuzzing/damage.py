"""Seeded ways to damage a file, and what a reader may do with the result."""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from gridtool import GridtoolError
from tests.store.test_fuzzing import mutated


def overwritten(data, rng, at=None):
    """The same length: a flipped bit, a random byte, or an extreme number where a length may be."""
    at, way = rng.randrange(len(data)) if at is None else at, rng.random()
    if way < 0.35:
        new = bytes([data[at] ^ 1 << rng.randrange(8)])
    elif way < 0.5:
        new = rng.randbytes(1)
    else:
        bits = rng.choice([8, 16, 32, 64])
        number = rng.choice([0, 0, 1, 2 ** (bits - 2), 2 ** (bits - 1) - 1, 2 ** (bits - 1), 2**bits - 1])
        new = number.to_bytes(bits // 8, rng.choice(["little", "big"]))
    return (data[:at] + new + data[at + len(new) :])[: len(data)]


def damaged(data, rng):
    at, other, way = rng.randrange(len(data)), rng.randrange(len(data)), rng.random()
    length = rng.choice([1, 1, 2, 8, 30, 200])
    if way < 0.6:
        return overwritten(data, rng)
    if way < 0.68:
        return data[:at]
    if way < 0.76:
        return data[:at] + data[at + length :]
    if way < 0.84:
        return data[: at + length] + data[at:]
    run = data[other : other + length]
    return data[:at] + run + data[at + len(run) * (way < 0.92) :]


def edited(data, rng):
    """Valid JSON, with one value of another type or range."""
    return json.dumps(mutated(json.loads(data), rng)[0]).encode()


@dataclass
class Target:
    file: Path
    read: Callable  # gets the damaged file, and returns plain values
    damage: Callable = damaged
    is_checksummed: bool = False  # so any values that it gives must be the first ones
    reference: Callable | None = None  # another's reader, which must agree where both give values
    is_strict: bool = False  # it must refuse all that the reference does
    in_place: bool = False  # for a file that is found beside another
    names: tuple[str, ...] = ()  # what an error may name in place of the file

    def __post_init__(self):
        self._sound, self._values = self.file.read_bytes(), repr(self.read(self.file))
        assert not self.reference or repr(self.reference(self.file)) == self._values

    def try_case(self, seed):
        """Whether the damage was refused. Whatever else is wrong raises."""
        path = self.file if self.in_place else self.file.parent / str(seed) / self.file.name
        path.parent.mkdir(exist_ok=True)
        path.unlink(missing_ok=True)
        path.write_bytes(self.damage(self._sound, random.Random(seed)))
        try:
            values = repr(self.read(path))
        except (GridtoolError, FileNotFoundError) as error:
            assert any(name in str(error) for name in (path.name, *self.names)), f"unnamed: {error}"
            assert len(str(error)) < 700, f"long: {str(error)[:200]}"
            return True
        assert not self.is_checksummed or values == self._values, "wrong values"
        assert values == self._values or self._agrees(path, values), "unlike the reference"
        return False

    def _agrees(self, path, values):
        try:
            return not self.reference or repr(self.reference(path)) == values
        except Exception:
            return not self.is_strict
