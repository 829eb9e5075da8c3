"""Holding a unit's synthesized pictures against each other and against real ones.

A network can treat a synthesized picture quite unlike a photo (Geirhos et al. 2024), so the
comparison is made in the layers before the unit.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

from cnnviz.backbone.layers import Layer
from cnnviz.backbone.network import Network
from cnnviz.evidence.census import Census
from cnnviz.evidence.gallery import Gallery
from cnnviz.evidence.patches import Box, mean_inside, patches
from cnnviz.evidence.wiring import layers_before
from cnnviz.results.recipe import Figures

_COMPARED = 4  # of the top real patches
_REFERENCE = 24  # pictures that say what is usual for a layer
_FEEDERS = 6


@dataclass(frozen=True)
class _Seen:
    """A few pictures, as the network saw them."""

    peaks: Tensor
    signatures: Tensor  # unit vectors: the product of two is their mean cosine over the layers
    credit: Tensor | None  # for each unit of the layer before


class Examiner:
    def __init__(self, net: Network, layer: Layer, gallery: Gallery, census: Census | None) -> None:
        self._net, self._layer, self._gallery = net, layer, gallery
        self._census = census if gallery.real else None
        self.before = layers_before(net, layer)
        self._witnesses = [layer]
        if self.before:
            every = list(net.layers)
            weighted = [x for x in every[: every.index(self.before[-1])] if x.weighted]
            thirds = [weighted[len(weighted) * part // 3] for part in (1, 2) if weighted]
            self._witnesses = list(dict.fromkeys([*thirds, self.before[0]]))
        self.feeders: dict[int, list[Figures]] = {}  # of the units examined, until they are taken

    def __call__(self, unit: int, pictures: Tensor, box: Box) -> Figures:
        """`pictures` holds the unit's saved picture and then those of other seeds."""
        drawn = self._look(unit, pictures, [box] * len(pictures))
        peak, credit = float(drawn.peaks[0]), drawn.credit
        figures: Figures = {"agreement": _among(drawn.signatures), "peak": peak}
        if census := self._census:
            top = patches(census.most[unit, :_COMPARED], self._layer, self._net.input_size)
            photos = torch.cat([self._gallery.read(patch.row) for patch in top]) / 255
            real = self._look(unit, photos, [patch.box for patch in top])
            highest, mean = float(census.highest[unit]), float(census.mean[unit])
            varies = highest > max(mean, float(census.lowest[unit]))
            figures |= {
                "data_peak": highest,
                "over_data": (peak - mean) / (highest - mean) if varies else None,
                "likeness": float((real.signatures @ drawn.signatures[0]).mean())
                if varies
                else None,
                "real_likeness": _among(real.signatures) if varies else None,
            }
            credit = real.credit if varies else credit
        self.feeders[unit] = _strongest(credit)
        return figures

    def _look(self, unit: int, pictures: Tensor, boxes: Sequence[Box]) -> _Seen:
        source = self.before[0] if self.before else None
        layers = [*self._witnesses, self._layer]
        found = self._net.activations(pictures.to(self._net.device), layers, source)
        peaks = found[self._layer.name][:, unit].reshape(len(pictures), -1).amax(1)
        credit = None
        if source and peaks.requires_grad:
            (slopes,) = torch.autograd.grad(peaks.sum(), found[source.name])
            credit = (slopes * found[source.name].detach()).transpose(0, 1).flatten(1).sum(1)
        size, parts = (pictures.shape[2], pictures.shape[3]), []
        for layer, (mean, deviation) in zip(self._witnesses, self._usual, strict=True):
            pairs = zip(found[layer.name].detach().relu(), boxes, strict=True)
            levels = torch.stack([mean_inside(maps, box, size) for maps, box in pairs])
            parts.append(F.normalize((levels - mean) / deviation))
        return _Seen(peaks.detach(), torch.cat(parts, 1) / len(parts) ** 0.5, credit)

    @cached_property
    def _usual(self) -> list[tuple[Tensor, Tensor]]:
        """The mean and deviation of each witness's units. Without them, all pictures look alike."""
        levels: list[list[Tensor]] = [[] for _ in self._witnesses]
        for batch in self._gallery.sample(_REFERENCE).split(4):
            found = self._net.activations(batch.to(self._net.device), self._witnesses)
            for kept, layer in zip(levels, self._witnesses, strict=True):
                kept.append(found[layer.name].relu().reshape(len(batch), layer.units, -1).mean(2))
        spreads = (torch.std_mean(torch.cat(kept), 0, correction=0) for kept in levels)
        return [(mean, deviation + deviation.mean() + 1e-12) for deviation, mean in spreads]


def _among(signatures: Tensor) -> float | None:
    first, second = torch.triu_indices(len(signatures), len(signatures), 1)
    return float((signatures[first] * signatures[second]).sum(1).mean()) if len(first) else None


def _strongest(credit: Tensor | None) -> list[Figures]:
    """Activation times gradient, as a share of all the layer's units', signs aside."""
    if credit is None or not credit.any():
        return []
    shares = credit / credit.abs().sum()
    units = shares.abs().topk(min(_FEEDERS, len(shares))).indices.tolist()
    return [{"unit": unit, "share": float(shares[unit])} for unit in units if shares[unit]]
