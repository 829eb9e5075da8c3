"""Convolutions with frozen weights, each prepared for one input shape.

The kernel follows from the shape and the CPU, never from a stopwatch, so that a seed gives the
same picture twice.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

Kernel = Callable[[Tensor], Tensor]
CHANNELS_LAST = torch.channels_last


@dataclass(frozen=True)
class Geometry:
    stride: tuple[int, ...] = (1, 1)
    padding: tuple[int, ...] = (0, 0)
    dilation: tuple[int, ...] = (1, 1)
    groups: int = 1


@cache
def has_onednn() -> bool:
    """Whether this build has the private oneDNN entry points that keep weights packed."""
    return (
        torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        and hasattr(torch.ops.mkldnn, "_convolution_pointwise")
        and hasattr(torch.ops.mkldnn, "_reorder_convolution_weight")
    )


def has_native_bfloat16(device: torch.device) -> bool:
    """AVX-512 alone, and GPUs before Ampere, only emulate it, which is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return (
        device.type == "cpu"
        and has_onednn()
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and torch.cpu._is_avx512_bf16_supported()
    )


def direct(weight: Tensor, bias: Tensor | None, geometry: Geometry, shape: Sequence[int]) -> Kernel:
    weight = weight.contiguous(memory_format=CHANNELS_LAST)
    g = geometry
    if weight.device.type != "cpu" or not has_onednn():
        return lambda x: F.conv2d(x, weight, bias, g.stride, g.padding, g.dilation, g.groups)
    # F.conv2d would rearrange the weights on every call, which dominates on small feature maps.
    layout = (g.padding, g.stride, g.dilation, g.groups)
    packed = torch.ops.mkldnn._reorder_convolution_weight(weight, *layout, list(shape))
    convolve = torch.ops.mkldnn._convolution_pointwise.default
    return lambda x: convolve(x, packed, bias, *layout, "none", [], "")


# The input, weight and output transforms of F(m x m, 3 x 3), from Lavin and Gray (2015).
_TRANSFORMS: dict[int, tuple[Any, Any, Any]] = {
    2: (
        [[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]],
        [[1, 0, 0], [1 / 2, 1 / 2, 1 / 2], [1 / 2, -1 / 2, 1 / 2], [0, 0, 1]],
        [[1, 1, 1, 0], [0, 1, -1, -1]],
    ),
    4: (
        [
            [4, 0, -5, 0, 1, 0],
            [0, -4, -4, 1, 1, 0],
            [0, 4, -4, -1, 1, 0],
            [0, -2, -1, 2, 1, 0],
            [0, 2, -1, -2, 1, 0],
            [0, 4, 0, -5, 0, 1],
        ],
        [
            [1 / 4, 0, 0],
            [-1 / 6, -1 / 6, -1 / 6],
            [-1 / 6, 1 / 6, -1 / 6],
            [1 / 24, 1 / 12, 1 / 6],
            [1 / 24, -1 / 12, 1 / 6],
            [0, 0, 1],
        ],
        [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]],
    ),
}
_TILES_AT_ONCE = 512  # keeps a chunk's intermediate results in the CPU's cache


def winograd(weight: Tensor, bias: Tensor | None, shape: Sequence[int], tile: int) -> Kernel:
    """A padded 3x3 convolution with 2.25 (tile 2) or 4 (tile 4) times fewer multiplications."""
    count, channels, height, width = shape
    filters, window = len(weight), tile + 2
    points = window**2
    on_input, on_weight, on_output = (
        torch.kron(matrix, matrix)
        for matrix in (torch.tensor(rows, dtype=torch.float32) for rows in _TRANSFORMS[tile])
    )
    columns, rows = math.ceil(width / tile), math.ceil(height / tile)
    # Every chunk has one shape: several whole pictures, or a band of one picture.
    bands = math.ceil(rows / max(1, _TILES_AT_ONCE // columns))
    band = math.ceil(rows / bands)
    most = max(1, _TILES_AT_ONCE // (rows * columns))
    group = max(size for size in range(1, most + 1) if count % size == 0)
    tiles = group * band * columns

    transformed = (on_weight @ weight.float().flatten(0, 1).flatten(1).T).to(weight.dtype)
    if bias is not None:
        # Point (1, 1) reaches every output of its tile with factor 1, so it can carry the bias.
        bias = F.pad(bias, ((window + 1) * filters, (points - window - 2) * filters))
    multiply = direct(
        transformed.view(points * filters, channels, 1, 1),
        bias,
        Geometry(groups=points),
        (1, points * channels, group * band, columns),
    )
    on_input, on_output = (m.to(weight.dtype).expand(tiles, -1, -1) for m in (on_input, on_output))
    margins = (0, 0, 1, columns * tile - width + 1, 1, bands * band * tile - height + 1)

    def convolve(x: Tensor) -> Tensor:
        padded = F.pad(x.permute(0, 2, 3, 1), margins)
        windows = padded.unfold(1, window, tile).unfold(2, window, tile).permute(0, 1, 2, 4, 5, 3)
        result = torch.empty(
            (count, filters, bands * band * tile, columns * tile),
            dtype=x.dtype,
            memory_format=CHANNELS_LAST,
        )
        target = result.permute(0, 2, 3, 1).view(count, -1, tile, columns, tile, filters)
        for first in range(0, count, group):
            for top in range(0, bands * band, band):
                chunk = (slice(first, first + group), slice(top, top + band))
                y = torch.bmm(on_input, windows[chunk].reshape(tiles, points, channels))
                y = multiply(y.view(1, group * band, columns, -1).permute(0, 3, 1, 2))
                y = torch.bmm(on_output, y.permute(0, 2, 3, 1).reshape(tiles, points, filters))
                target[chunk] = y.view(group, band, columns, tile, tile, filters).transpose(2, 3)
        if result.shape[2:] == (height, width):
            return result
        return result[:, :, :height, :width].clone(memory_format=CHANNELS_LAST)

    return convolve


def best_kernel(
    weight: Tensor, bias: Tensor | None, geometry: Geometry, shape: Sequence[int]
) -> Kernel:
    # The large tile amplifies rounding errors too much for bfloat16.
    tile, fewest_channels = (4, 128) if weight.dtype == torch.float32 else (2, 256)
    count, _, height, width = shape
    pays = (
        weight.device.type == "cpu"
        and weight.shape[2:] == (3, 3)
        and geometry == Geometry(padding=(1, 1))
        and min(weight.shape[:2]) >= fewest_channels
        and min(height, width) >= 2 * tile
        and count * height * width >= 700
    )
    return winograd(weight, bias, shape, tile) if pays else direct(weight, bias, geometry, shape)
