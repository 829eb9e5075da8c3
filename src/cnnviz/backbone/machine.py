"""The device, its memory, and process state that a job changes and must put back."""

import ctypes
import os
import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import psutil
import torch

from cnnviz.backbone.layers import Layer
from cnnviz.backbone.lean import is_large
from cnnviz.backbone.network import Network
from cnnviz.errors import InputError, first_line
from cnnviz.imaging.pixels import Size

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def choose_device(name: str | torch.device | None) -> torch.device:
    if name is None:
        own = int(os.environ.get("LOCAL_RANK", 0))  # each of torchrun's processes has its GPU
        name = f"cuda:{own}" if torch.cuda.is_available() else "cpu"
    try:
        if torch.device(name).type not in ("cpu", "cuda", "mps"):
            raise ValueError("cnnviz runs on cpu, cuda and mps")
        return torch.empty(1, device=name).device
    except (RuntimeError, AssertionError, ValueError) as error:
        raise InputError(
            f"Can't use the device {name}: {first_line(error)}. Try --device cpu."
        ) from error


def free_memory(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return psutil.virtual_memory().available


def pass_memory(net: Network, layers: Sequence[Layer], size: Size) -> int:
    """An estimate of the bytes that one picture's forward and backward pass take."""
    values = net.channels * net.input_size[0] * net.input_size[1] * 8
    waiting = set(layers)
    for layer in net.layers:
        if not waiting:
            break
        waiting.discard(layer)
        if layer.weighted:
            values += torch.Size(layer.shape).numel() * 3
    return values * 4 * size[0] * size[1] // (net.input_size[0] * net.input_size[1])


def require_memory(needed: int, device: torch.device) -> None:
    free = free_memory(device)
    if needed > free:
        raise InputError(
            f"This needs about {needed / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB is free. "
            "Use a smaller size or batch."
        )


@contextmanager
def own_state() -> Iterator[None]:
    """Gradients on, autocast off and a fixed seed, whatever the caller has; all restored after."""
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False),
        torch.random.fork_rng(range(torch.cuda.device_count() * torch.cuda.is_initialized())),
    ):
        torch.default_generator.manual_seed(0)
        yield


@contextmanager
def reusing_memory(size: Sequence[int] = (1, 1)) -> Iterator[None]:
    """Keep freed buffers for the next pass, unless pictures of this size are large.

    glibc hands each large buffer back to the kernel, and faulting it in again costs more than
    the ReLU that fills it. But the gaps between kept buffers double a pass's memory.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    libc.mallopt(_M_MMAP_THRESHOLD, 6 << 20 if is_large(size) else 2**31 - 1)
    try:
        yield
    finally:
        # The values at which glibc's own adaptation ends once torch has run.
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)
        libc.malloc_trim(0)
