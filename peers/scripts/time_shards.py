"""Print, as JSON, shuffled records a second from each folder, and the seconds to reopen the last."""

import json
import resource
import sys
import time
from statistics import median

from gridtool import Loader, open_text

repeat, folders = int(sys.argv[1]), sys.argv[2:]
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))


def seconds(job):
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def epoch_s(loader):
    return seconds(lambda: sum(map(len, loader)))


loaders = [Loader(open_text(folder), 256, shuffle=True) for folder in folders]
for batches in zip(*loaders, strict=True):  # which also warms them
    assert all(batch == batches[0] for batch in batches)
turns = [list(map(epoch_s, loaders)) for _ in range(3 * repeat)]
rates = [len(loaders[0].dataset) / median(each) for each in zip(*turns, strict=True)]
reopen_s = median(seconds(lambda: open_text(folders[-1])) for _ in range(3 * repeat))
print(json.dumps({"rates": rates, "reopen_s": reopen_s}))
