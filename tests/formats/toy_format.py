"""A format from another package: a signature, a line of JSON, and then each variable's values."""

import json

import numpy as np

from gridtool import DamageError, register_format
from gridtool.formats.format import GridFormat
from gridtool.formats.sink import Sink
from gridtool.model.arrays import InMemory
from gridtool.model.dataset import Dataset, Variable
from gridtool.store.checksums import write_extent

SIGNATURE = b"TOY\x00\n"


class Toy(GridFormat):
    name, title, suffixes = "toy", "toy", (".toy",)
    codecs = ("none",)
    is_chunked, is_physical = False, True

    def sniff(self, probe):
        return probe.head.startswith(SIGNATURE)

    def can_hold(self, dtype):
        return dtype.kind in "iuf"

    def describe(self, path):
        return {"maker": "a test"}

    def open(self, path, in_full=False, **hints):
        with path.open("rb") as file:
            file.readline()
            header, variables = json.loads(file.readline()), {}
            for name, (dims, dtype) in header["variables"].items():
                values = np.empty([header["dims"][dim] for dim in dims], dtype)
                if file.readinto(values) != values.nbytes:
                    raise DamageError(f"{path} is cut short in {name}")
                variables[name] = Variable(tuple(dims), InMemory(values), {})
        return Dataset(str(path), header["dims"], variables, {"": {}})

    def sink(self, dataset, layouts, recipe, version):
        return ToySink(dataset, layouts, recipe)


class ToySink(Sink):
    kind, product = "toy", "whole.toy"

    def write(self, root, name, part, chunks):
        key = f"{name}-{part[0].start:012}"
        return [write_extent(root, key, b"".join(values.tobytes() for _, values in chunks))]

    def finish(self, root, extents):
        variables = {name: (it.dims, it.dtype.str) for name, it in self.dataset.variables.items()}
        header = json.dumps({"dims": self.dataset.dims, "variables": variables})
        parts = [part.read_bytes() for name in variables for part in sorted(root.glob(f"{name}-*"))]
        (root / self.product).write_bytes(b"".join([SIGNATURE, header.encode(), b"\n", *parts]))

    def describes(self, dest):
        return Toy().open(dest).variables.keys() == self.dataset.variables.keys()


register_format(Toy())
