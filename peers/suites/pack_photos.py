"""2,048 JPEGs of 500 x 375 to batches of 224 x 224, beside PyTorch's DataLoader with Pillow."""

from peers.harness import Target
from peers.packing import made, measure, packed


def run(harness):
    harness.install("cykooz-resizer", "pillow", "simplejpeg", "torch")
    folder = made(harness, "photos", "photos")
    seconds = measure(harness, "JPEGs to 224 x 224", "photos", folder, packed(folder))
    peer = min(value for name, value in seconds.items() if name.startswith("DataLoader"))
    for name, least in (("pack of JPEGs", 2), ("resized pack", 20)):
        yield Target(f"Photos: {name} over DataLoader", peer / seconds[name], "x", at_least=least)
