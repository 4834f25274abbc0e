"""Write the shards, the index and the manifest of a pack."""

from collections.abc import Iterator
from itertools import accumulate, repeat

from xxhash import xxh3_64_intdigest as xxh3

from gridtool.packs import layout
from gridtool.packs.index import Place, write_index
from gridtool.packs.layout import Contents, Size, runs, shard_name
from gridtool.packs.listing import Load, loaded
from gridtool.runtime.threads import Progress
from gridtool.store.checksums import ExtentWriter
from gridtool.store.content import NO_CHOICES, PackChoices, PackContent
from gridtool.store.manifest import PACK_VERSION, write_manifest
from gridtool.store.staging import Finished, Staging


def write_pack(
    staging: Staging,
    contents: Contents,
    load: Load,
    resize: Size | None,
    workers: int | None = None,
    progress: Progress | None = None,
    choices: PackChoices | None = None,
) -> None:
    """Shards that `staging` has kept from an interrupted run are not written again."""
    records = len(contents.keys)
    shards = list(runs(contents.lengths, range(records), layout.SHARD_BYTES, records))
    for shard, numbers in enumerate(shards):
        if (name := shard_name(shard)) in staging.done:
            continue
        sums: list[int] = []
        with ExtentWriter(staging.root, name) as file:
            for some in loaded(contents, numbers, load, workers):
                sums += map(xxh3, some)
                if data := b"".join(some):
                    file.write(data)
                if progress:
                    progress(numbers.start + len(sums), records)
        staging.record(name, Finished([file.extent], sums))

    def places() -> Iterator[Place]:
        for shard, numbers in enumerate(shards):
            offsets = accumulate(contents.lengths[numbers.start : numbers.stop], initial=0)
            yield from zip(repeat(shard), offsets, staging.done[shard_name(shard)].findings or ())

    extent, facts = write_index(staging.root, contents, places())
    version = PACK_VERSION if contents.parts else 1  # the oldest that will do
    chosen = choices if choices and choices != NO_CHOICES else NO_CHOICES
    sizes = records, sum(contents.lengths), len(shards)
    content = PackContent(version, *sizes, resize, facts, chosen, parts=contents.parts)
    write_manifest(staging.root, layout.KIND, content, [*staging.extents, extent])
