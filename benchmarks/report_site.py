"""The default report of ResNet-50, and a site of 10,000 units in a browser.

Usage: report_site.py [PHOTO...]. ResNet-50's data is 2,000 random crops of the photos.
"""

import re
import sys
from pathlib import Path

import torch
from PIL import Image
from torch import nn
from torchvision.transforms import RandomResizedCrop

from processes import CNNVIZ, OUT, timed

HOME = OUT.resolve() / "report"
BROWSER = (
    "chromium --headless --no-sandbox --disable-gpu --disable-background-networking --dump-dom"
)
REPORT = (*CNNVIZ, "report", "--device", "cpu", "--overwrite", "-o")


def wide():
    return nn.Sequential(nn.Flatten(), nn.Linear(192, 10_000), nn.ReLU(), nn.Linear(10_000, 2))


def resnet(photos):
    torch.manual_seed(0)
    images, crop = (
        [Image.open(path).convert("RGB") for path in photos],
        RandomResizedCrop((375, 500), (0.05, 1)),
    )
    for number in range(2000):
        folder = HOME / "data" / Path(photos[number % len(photos)]).stem
        folder.mkdir(parents=True, exist_ok=True)
        crop(images[number % len(photos)]).save(folder / f"{number}.jpg")
    seconds, _ = timed(*REPORT, HOME / "resnet50", "--model", "resnet50", "--data", HOME / "data")
    print(f"ResNet-50: {seconds:.0f} s", flush=True)


def many_units():
    model = ("--model", f"{__file__}:wide", "--input-shape", "3,8,8")
    seconds, _ = timed(
        *REPORT, HOME / "wide", *model, "--layer", "fc1", "--units", "all", "--steps", 4
    )
    print(f"10,000 units: {seconds:.0f} s")
    (grid,) = HOME.glob("wide/layers/*/index.html")
    for page in ("about:blank", "about:blank", f"{grid.as_uri()}#sort=activation"):
        seconds, text = timed(*BROWSER.split(), f"--user-data-dir={HOME / 'profile'}", page)
        print(
            f"Chromium with {len(re.findall(b'data-unit', text))} cards laid out: {seconds:.1f} s"
        )


if __name__ == "__main__":
    if sys.argv[1:]:
        resnet(sys.argv[1:])
    many_units()
