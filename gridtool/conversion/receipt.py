"""Know when a destination is already the result of a conversion."""

from contextlib import closing
from pathlib import Path

from gridtool.conversion.compare import Compare
from gridtool.formats.detect import open_path
from gridtool.formats.sink import Sink
from gridtool.storage.receipt import is_result_of


def is_up_to_date(dest: Path, job: str, sink: Sink, differ: Compare, thorough: bool) -> bool:
    def same_values() -> bool:
        with closing(open_path(dest)) as stored:
            return not differ(sink.dataset, stored)

    return is_result_of(dest, job, lambda: sink.describes(dest), same_values, thorough)
