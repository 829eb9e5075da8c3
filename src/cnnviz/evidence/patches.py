"""The parts of real pictures that a unit saw at its extremes."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional as F

from cnnviz.backbone.layers import Layer
from cnnviz.imaging.pixels import Size

Box = tuple[int, int, int, int]  # top, left, bottom, right; it may reach past the picture


@dataclass(frozen=True)
class Patch:
    value: float
    row: int  # in the gallery
    box: Box
    centre: tuple[float, float] | None  # as shares of the box, where it is not the box's middle

    def cut(self, picture: Tensor) -> Tensor:
        """From (C, H, W). What lies outside the picture is grey."""
        top, left, bottom, right = self.box
        margins = (-left, right - picture.shape[2], -top, bottom - picture.shape[1])
        return F.pad(picture, margins, value=0.5)


def patches(entries: Tensor, layer: Layer, size: Size) -> list[Patch]:
    """From one unit's `most` or `least` of a census."""
    return [_patch(value, int(row), int(at), layer, size) for value, row, at in entries.tolist()]


def _patch(value: float, row: int, position: int, layer: Layer, size: Size) -> Patch:
    whole = (0, 0, *size)
    if not layer.field or not layer.spatial:
        return Patch(value, row, whole, None)
    cells = divmod(position, layer.shape[2])
    top, left = (i * span.jump + span.first for i, span in zip(cells, layer.field, strict=True))
    height, width = (span.size for span in layer.field)
    if height < size[0] or width < size[1]:
        return Patch(value, row, (top, left, top + height, left + width), None)
    centre = ((top + height / 2) / size[0], (left + width / 2) / size[1])
    return Patch(value, row, whole, centre)


def mean_inside(maps: Tensor, box: Box, size: Size) -> Tensor:
    """Each unit's mean over the part of one picture's maps that lies in the box."""
    if maps.ndim == 3:
        spans = []
        for start, stop, cells, side in zip(box[:2], box[2:], maps.shape[1:], size, strict=True):
            first = min(cells - 1, max(0, start * cells // side))
            spans.append(slice(first, max(first + 1, -(-stop * cells // side))))
        maps = maps[:, spans[0], spans[1]]
    return maps.reshape(len(maps), -1).mean(1)
