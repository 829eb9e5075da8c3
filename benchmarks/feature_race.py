"""Filter and class pictures at 128 px: cnnviz at its defaults against tuned lucent.

Usage: feature_race.py PEERS_PYTHON. Whole processes are timed, start-up included. The saved
pictures are scored on stock models and laid side by side in benchmarks/out.
"""

import json
import random
import subprocess
import sys
import time
from pathlib import Path

import timm
import torch
from PIL import Image
from torchvision.transforms import InterpolationMode, RandomAffine
from torchvision.transforms import functional as TF

from stock import normalize, stock_model

HERE = Path(__file__).parent
UNITS = 8
# None of these layers, and none of the judges, took part in choosing the defaults.
RACES = [
    ("vgg16", "features.14", 256),
    ("resnet50", "layer3.4", 1024),
    ("resnet50", "output", 1000),
]
JUDGES = ["vgg16.tv_in1k", "resnet18.a1_in1k", "inception_v3.tv_in1k"]


def timed(*command):
    start = time.perf_counter()
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return time.perf_counter() - start, output


def read(paths):
    return torch.stack([TF.to_tensor(Image.open(path)) for path in paths])


def robust_activations(model, pictures, units):
    """Each unit's mean activation over 8 warps, the same 8 for every call."""
    torch.manual_seed(0)
    warp = RandomAffine(10, (0.03, 0.03), (0.9, 1.1), interpolation=InterpolationMode.BILINEAR)
    maps = [model(warp(normalize(pictures))).mean((2, 3)) for _ in range(8)]
    return torch.stack(maps).mean(0)[range(len(units)), units]


def filter_quality(name, layer, units, ours, theirs):
    model = stock_model(name, layer)
    sharp, blurred = (
        (
            robust_activations(model, change(ours), units)
            / robust_activations(model, change(theirs), units)
        ).quantile(0.5)
        for change in (lambda x: x, lambda x: TF.gaussian_blur(x, 7, 1.0))
    )
    return f"{sharp:.2f} sharp, {blurred:.2f} blurred, of lucent's"


def transfer(pictures, classes):
    """The mean probability of the intended class under models that did not make the picture."""
    found = []
    for name in JUDGES:
        judge = timm.create_model(name, pretrained=True).eval()
        config = judge.pretrained_cfg
        x = TF.normalize(
            TF.resize(pictures, config["input_size"][1:]), config["mean"], config["std"]
        )
        found.append(judge(x).softmax(1)[range(len(classes)), classes].mean())
    return sum(found) / len(found)


@torch.no_grad()
def race(peers_python, name, layer, units):
    folder, listed = HERE / "out" / f"{name}-{layer}", ",".join(map(str, units))
    job = (
        ["class", listed] if layer == "output" else ["filter", "--layer", layer, "--units", listed]
    )
    our_time, report = timed(
        *(sys.executable, "-m", "cnnviz_cli", *job, "--model", name, "--size", "128"),
        *("--device", "cpu", "-o", f"{folder}/cnnviz", "--overwrite", "--json"),
    )
    their_time, _ = timed(
        peers_python, HERE / "tuned_lucent.py", name, layer, listed, folder / "lucent"
    )
    ours = read(result["path"] for result in json.loads(report)["results"])
    theirs = read(folder / "lucent" / f"{unit}.png" for unit in units)
    rows = torch.cat([torch.cat(tuple(side), dim=2) for side in (ours, theirs)], dim=1)
    TF.to_pil_image(rows).save(folder / "cnnviz-above-lucent.png")
    if layer == "output":
        quality = f"transfer {transfer(ours, units):.2f}, lucent's {transfer(theirs, units):.2f}"
    else:
        quality = filter_quality(name, layer, units, ours, theirs)
    times = f"{our_time:.1f} s | {their_time:.0f} s | {their_time / our_time:.1f}x"
    print(f"| {name} {layer} | {times} | {quality} |", flush=True)


def main(peers_python):
    print("| Race | cnnviz | Tuned lucent | Ratio | Quality |\n| --- | --- | --- | --- | --- |")
    draw = random.Random(0)
    for name, layer, count in RACES:
        stock_model(name)  # downloads the weights before any clock runs
        race(peers_python, name, layer, sorted(draw.sample(range(count), UNITS)))


if __name__ == "__main__":
    main(sys.argv[1])
