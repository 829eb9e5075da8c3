"""Changes between the canvas and the network. A robust picture is one that survives them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from cnnviz.imaging.pixels import Size, resize, warp_grid

# Takes the pictures and how far the ascent has come, from 0 to 1.
Transform = Callable[[Tensor, float], Tensor]
Schedule = tuple[float, float]  # the value at the first step and at the last


def at(schedule: Schedule, fraction: float) -> float:
    return schedule[0] + (schedule[1] - schedule[0]) * fraction


def random_streams(seed: int, keys: Sequence[int]) -> list[torch.Generator]:
    """One for each picture. It depends on the picture's key, and not on its batch."""
    states = (np.random.SeedSequence([seed, key]).generate_state(1)[0] for key in keys)
    return [torch.Generator().manual_seed(int(state)) for state in states]


def gaussian(
    streams: Sequence[torch.Generator], shape: Sequence[int], device: torch.device
) -> Tensor:
    noise = torch.stack([torch.randn(tuple(shape), generator=stream) for stream in streams])
    return noise.to(device, non_blocking=True)


def clip(pictures: Tensor, fraction: float) -> Tensor:
    return pictures.clamp(0, 1)


@dataclass(frozen=True)
class Resize:
    size: Size

    def __call__(self, pictures: Tensor, fraction: float) -> Tensor:
        return resize(pictures, self.size)


@dataclass(frozen=True)
class Blur:
    sigma: Schedule

    def __call__(self, pictures: Tensor, fraction: float) -> Tensor:
        if min(pictures.shape[2:]) < 3:
            return pictures
        taps = torch.softmax(-0.5 * (torch.arange(-2, 3) / at(self.sigma, fraction)) ** 2, dim=0)
        channels = pictures.shape[1]
        kernel = (
            torch.outer(taps, taps).to(pictures.device, non_blocking=True).repeat(channels, 1, 1, 1)
        )
        return F.conv2d(F.pad(pictures, (2, 2, 2, 2), "reflect"), kernel, groups=channels)


@dataclass(frozen=True)
class Warp:
    """A small turn, zoom and shift for each picture, sampled straight at `size`."""

    streams: Sequence[torch.Generator]
    size: Size
    background: Tensor  # fills what the picture no longer covers
    shift: float  # in pixels of `size`
    degrees: float = 10.0
    zoom: float = 0.1
    window: float = 1.0  # the share of each side that is seen, before the zoom

    def __call__(self, pictures: Tensor, fraction: float) -> Tensor:
        height, width = self.size
        if pictures.shape[2] > 1.5 * height:  # sampling alone would skip pixels
            pictures = resize(pictures, self.size)
        turn = math.radians(self.degrees)
        ranges = torch.tensor([turn, self.zoom, 2 * self.shift / width, 2 * self.shift / height])
        draws = torch.stack([torch.rand(4, generator=stream) for stream in self.streams])
        angle, zoom, right, down = ((2 * draws - 1) * ranges).T.to(
            pictures.device, non_blocking=True
        )
        grid = warp_grid(angle, zoom + (self.window - 1), right, down, self.size)
        return (
            F.grid_sample(pictures - self.background, grid, align_corners=False) + self.background
        )


@dataclass(frozen=True)
class Roll:
    """Wraps each picture around by any amount, so that no part of a texture is its border."""

    streams: Sequence[torch.Generator]

    def __call__(self, pictures: Tensor, fraction: float) -> Tensor:
        return torch.stack(
            [
                picture.roll([_below(side, stream) for side in picture.shape[1:]], (1, 2))
                for picture, stream in zip(pictures, self.streams, strict=True)
            ]
        )


@dataclass(frozen=True)
class Jitter:
    """Shifts by whole pixels, which hides the network's stride and blurs nothing."""

    stream: torch.Generator
    most: int

    def __call__(self, pictures: Tensor, fraction: float) -> Tensor:
        height, width = pictures.shape[2:]
        most = min(self.most, min(height, width) // 8)
        top, left = (_below(2 * most + 1, self.stream) for _ in range(2))
        return F.pad(pictures, (most,) * 4, "reflect")[..., top : top + height, left : left + width]


@dataclass(frozen=True)
class Tiles:
    """Cuts one picture into a batch of `size`, on a grid that moves with every step.

    For layers that take only the model's input size.
    """

    stream: torch.Generator
    size: Size

    def __call__(self, picture: Tensor, fraction: float) -> Tensor:
        height, width = self.size
        rows, columns = self.grid(picture.shape[2], picture.shape[3])
        spare = (rows * height - picture.shape[2], columns * width - picture.shape[3])
        top, left = (_below(pixels + 1, self.stream) for pixels in spare)
        padded = F.pad(picture, (left, spare[1] - left, top, spare[0] - top), "replicate")
        tiles = padded[0].unfold(1, height, height).unfold(2, width, width)
        return tiles.flatten(1, 2).transpose(0, 1)

    def grid(self, height: int, width: int) -> Size:
        """With at least a quarter of a tile to spare, for the grid to move in."""
        return math.ceil(height / self.size[0] + 0.25), math.ceil(width / self.size[1] + 0.25)


def _below(limit: int, stream: torch.Generator) -> int:
    return int(torch.randint(limit, (), generator=stream))
