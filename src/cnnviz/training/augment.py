"""Random changes that keep a picture's class."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional as F

from cnnviz.imaging.pixels import border, warp_grid
from cnnviz.settings import Augment

DRAWS = 5  # random numbers for each picture


@dataclass(frozen=True)
class _Change:
    shift: float  # a share of the side
    degrees: float = 0.0
    zoom: float = 0.0
    mirror: bool = False


_CHANGES = {
    "shift": _Change(shift=0.055),
    "warp": _Change(shift=0.07, degrees=12, zoom=0.12),
    "mirror": _Change(shift=0.125, mirror=True),
}


def suitable(sample: Tensor, labels: Sequence[str]) -> Augment:
    """Warps for thin strokes, mirroring for colour photos, and otherwise only shifts."""
    background = border(sample).median(1).values.view(-1, 1, 1, 1)
    if ((sample - background).abs() < 0.05).float().mean() > 0.7:
        return "warp"
    coloured = sample.shape[1] == 3 and not (sample == sample[:, :1]).all()
    signs = any(len(label) == 1 or label.isdecimal() for label in labels)
    sided = any(side in label.lower() for label in labels for side in ("left", "right"))
    return "mirror" if coloured and not (signs or sided) else "shift"


def augment(pictures: Tensor, kind: Augment, draws: Tensor) -> Tensor:
    """`draws` is (pictures, DRAWS), uniform in [-1, 1]."""
    if kind not in _CHANGES:
        return pictures
    change = _CHANGES[kind]
    turn, zoom, right, down, side = draws.to(pictures.device, non_blocking=True).T
    moves = (turn * math.radians(change.degrees), zoom * change.zoom)
    grid = warp_grid(*moves, right * 2 * change.shift, down * 2 * change.shift, pictures.shape[2:])
    if change.mirror:
        grid[..., 0] *= (1 - 2 * (side < 0)).view(-1, 1, 1)
    # A plain shift moves whole pixels, which keeps fine texture sharp.
    mode = "bilinear" if change.degrees else "nearest"
    outside = "reflection" if change.mirror else "border"
    return F.grid_sample(pictures, grid, mode, outside, align_corners=False)
