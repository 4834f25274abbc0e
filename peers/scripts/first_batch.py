"""From a folder of .jsonl.gz to one parsed batch of a full shuffle, keeping what it makes in one folder."""

import os
import sys
from glob import glob

tool, folder, kept = sys.argv[1:]
os.environ |= {"HF_HOME": kept, "HF_HUB_OFFLINE": "1", "XDG_CACHE_HOME": kept}
if tool == "gridtool":
    import gridtool

    text = gridtool.open_text(folder, parse="json", index_dir=kept)
    batch = next(iter(gridtool.Loader(text, 256, shuffle=True)))
else:
    import datasets

    datasets.disable_progress_bars()
    files = sorted(glob(f"{folder}/*.gz"))
    rows = datasets.Dataset.from_json(files, cache_dir=kept, num_proc=len(os.sched_getaffinity(0)))
    batch = rows.shuffle(seed=0)[:256]
assert len(batch["text"]) == 256
assert all(isinstance(it, str) for it in batch["text"])
