"""Painting one batch of units, and measuring the pictures as they will be saved."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import torch
from PIL import Image
from torch import Tensor

from cnnviz.attribution.objectives import Objective, channel, neuron
from cnnviz.attribution.priors import Synthesizer, picture_size
from cnnviz.backbone.layers import Layer
from cnnviz.backbone.network import Network
from cnnviz.errors import RunError
from cnnviz.imaging.pixels import Size, to_image, to_tensor
from cnnviz.pipelines.job import AsSaved
from cnnviz.progress import Meter
from cnnviz.results.picture import Order, Picture
from cnnviz.results.recipe import Figures
from cnnviz.settings import FeatureSettings


class Painter:
    def __init__(self, net: Network, layer: Layer, settings: FeatureSettings) -> None:
        self._net, self._layer, self._settings = net, layer, settings
        self._centred = settings.kind == "neuron" and layer.spatial
        self._field = layer.field if self._centred else None
        self.size = picture_size(net, [layer], settings.size)
        if self._centred and settings.size is None:
            self.size = self._room_for_field()

    @cached_property
    def _synthesizer(self) -> Synthesizer:
        extent = max(span.size for span in self._field) if self._field else None
        tileable = self._settings.kind == "filter" and self._layer.spatial
        return Synthesizer(
            self._net, [self._layer], self._settings, self.size, extent=extent, tileable=tileable
        )

    @property
    def largest_size(self) -> Size:
        return max(self.size, self._synthesizer.feed)

    @property
    def cropped_size(self) -> Size:
        rows, columns = self._crop
        return rows.stop - rows.start, columns.stop - columns.start

    def paint(
        self, batch: Sequence[Order | None], as_saved: AsSaved, meter: Meter
    ) -> list[Picture]:
        """Empty slots are painted too, and thrown away."""
        units = [order.recipe.units[0] if order else 0 for order in batch]
        objective = (neuron if self._centred else channel)(self._layer.name, units)
        outcome = self._synthesizer(objective, units, lambda: meter.advance(len(units)))
        images = [to_image(picture[(..., *self._crop)]) for picture in outcome.pictures]
        saved = self._uncrop([as_saved(image) for image in images])
        figures = self._figures(objective, units, saved, judge=not outcome.interrupted)
        run = self._synthesizer.runner.record()
        return [
            Picture(
                images[position],
                replace(
                    order.recipe,
                    unfinished=outcome.interrupted,
                    run=replace(run, slots=((position, len(batch)),)),
                    figures=figures[position],
                ),
                order.stem,
            )
            for position, order in enumerate(batch)
            if order
        ]

    def _figures(
        self, objective: Objective, units: list[int], saved: Tensor, judge: bool
    ) -> list[Figures]:
        synthesizer = self._synthesizer
        view = synthesizer.view(saved)
        activations = objective(view)
        if not activations.isfinite().all():
            raise RunError(f"{self._layer.name} gives NaN or infinity. Check the weights.")
        dead = blank = torch.zeros(len(units), dtype=torch.bool)
        if judge:
            noise = synthesizer.measure(objective, synthesizer.noise(units))
            enough = noise + 1e-5 * noise.abs()
            if (stalled := activations <= enough).any():
                # The prior or a penalty may be at fault, and not the unit.
                dead = stalled & (
                    synthesizer.measure(objective, synthesizer.trial(objective, units)) <= enough
                )
                blank = stalled & ~dead
        figures = []
        for position, unit in enumerate(units):
            found: Figures = {"layer": self._layer.name, "unit": unit}
            if self._settings.kind == "class":
                logits = view[self._layer.name][position].reshape(self._layer.units, -1).mean(1)
                confidences = logits.softmax(0) if len(logits) > 1 else logits.sigmoid()
                label = self._net.labels.name(unit)
                found |= {"label": label} if label else {}
                found["confidence"] = float(confidences[unit])
            found |= {"activation": float(activations[position]), "dead": bool(dead[position])}
            figures.append(found | ({"blank": True} if blank[position] else {}))
        return figures

    def _room_for_field(self) -> Size:
        """The smallest canvas that holds the centre neuron's field with a margin."""
        if self._field:
            rows, columns = (
                min(span.size + 4 * span.jump, side)
                for span, side in zip(self._field, self._net.input_size, strict=True)
            )
            size = (rows, columns)
            if self._net.reaches([self._layer], size):
                return size
        return self._net.input_size

    @cached_property
    def _crop(self) -> tuple[slice, slice]:
        """The centre neuron's receptive field, or else the whole canvas."""
        if not self._field:
            return slice(0, self.size[0]), slice(0, self.size[1])
        feed = self._synthesizer.feed
        maps = self._synthesizer.view(self._net.test_picture(feed)).raw(self._layer.name)
        crop = []
        for span, side, fed, own in zip(self._field, maps.shape[2:], feed, self.size, strict=True):
            seen = span.pixels(side // 2, fed)
            crop.append(slice(seen.start * own // fed, -(-seen.stop * own // fed)))
        return crop[0], crop[1]

    def _uncrop(self, images: Sequence[Image.Image]) -> Tensor:
        """Each crop back in its place, where the neuron sees exactly those pixels."""
        net = self._net
        pictures = net.background.expand(len(images), net.channels, *self.size).clone()
        pictures[(..., *self._crop)] = torch.cat([to_tensor(i, net.channels) for i in images])
        return pictures
