"""Where a VGG-16 pass at 512x384 spends its time, beside this machine's multiplication peak."""

import time
from collections import Counter

import torch
from torch.profiler import ProfilerActivity, profile

import cnnviz
from cnnviz.backbone.kernels import Geometry, direct
from cnnviz.backbone.machine import reusing_memory
from cnnviz.backbone.runner import Runner

SIZE, LAYER = (384, 512), "features.29"
GROUPS = {"convolution": "multiplication", "bmm": "Winograd's transforms", "pool": "pooling"}


def fastest(work):
    times = []
    for _ in range(6):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def peak(dtype, side=2048):
    """GFLOP/s of a large product, by torch.mm or as oneDNN's 1x1 convolution, if that is faster."""
    matrix = torch.randn(side, side).to(dtype)
    maps = matrix.view(1, 32, -1, side).permute(0, 3, 1, 2)
    convolve = direct(matrix[..., None, None], None, Geometry(), maps.shape)
    return (
        2 * side**3 / 1e9 / min(fastest(lambda: matrix @ matrix), fastest(lambda: convolve(maps)))
    )


def report(net, precision):
    runner, picture = Runner(net, [net.layers[LAYER]], precision), torch.rand(1, 3, *SIZE)

    def one_pass():
        torch.autograd.grad(
            runner(picture.requires_grad_())[LAYER].float().square().mean(), picture
        )

    convolutions = [x for x in net.layers if x.role == "conv"]
    work = sum(4e-9 * x.parameters * x.shape[1] * x.shape[2] for x in convolutions)
    rate = work * SIZE[0] * SIZE[1] / 224**2 / fastest(one_pass)
    with profile(activities=[ProfilerActivity.CPU]) as trace:
        one_pass()
    spent = Counter()
    for event in trace.key_averages():
        group = next(
            (name for part, name in GROUPS.items() if part in event.key), "copies and ReLUs"
        )
        spent[group] += event.self_cpu_time_total
    best = peak(runner.dtype)
    print(f"{runner.dtype}: {rate:.0f} of {best:.0f} GFLOP/s ({rate / best:.0%})")
    print(", ".join(f"{name} {part / spent.total():.0%}" for name, part in spent.most_common()))


if __name__ == "__main__":
    with reusing_memory():
        for choice in ("auto", "float32"):
            report(cnnviz.load("vgg16", device="cpu"), choice)
