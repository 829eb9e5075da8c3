"""One forward and backward pass of VGG-16's convolutions at 512x384: stock against cnnviz.

Each side runs in a process of its own, so that neither inherits the other's heap.
"""

import statistics
import subprocess
import sys
import time
from contextlib import nullcontext

import torch

ROUNDS, PASSES = 3, 5
LAYER = "features.29"


def seconds_a_pass(side):
    if side == "stock":
        from stock import normalize, stock_model

        model, scope = stock_model("vgg16", LAYER), nullcontext()

        def forward(picture):
            return model(normalize(picture))
    else:
        import cnnviz
        from cnnviz.backbone.machine import reusing_memory
        from cnnviz.backbone.runner import Runner

        net, scope = cnnviz.load("vgg16", device="cpu"), reusing_memory()
        runner = Runner(net, [net.layers[LAYER]], side)

        def forward(picture):
            return runner(picture)[LAYER].float()

    picture = torch.rand(1, 3, 384, 512, requires_grad=True)
    times = []
    with scope:
        for _ in range(1 + PASSES):
            start = time.perf_counter()
            torch.autograd.grad(forward(picture).square().mean(), picture)
            times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def main():
    times = {"stock": [], "auto": [], "float32": []}
    for _ in range(ROUNDS):
        for side, found in times.items():
            found.append(float(subprocess.check_output([sys.executable, __file__, side])))
    print("| Side | Seconds a pass | Against stock |\n| --- | --- | --- |")
    stock = statistics.median(times["stock"])
    for side, found in times.items():
        seconds = statistics.median(found)
        print(f"| {side} | {seconds:.3f} | {stock / seconds:.2f}x |")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(seconds_a_pass(sys.argv[1]))
    else:
        main()
