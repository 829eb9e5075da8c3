"""Painting one batch of units, and measuring the pictures as they will be saved."""

import math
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
        reach = max(span.size for span in layer.field) if layer.field else math.inf
        self._synthesizer = Synthesizer(
            net,
            [layer],
            settings,
            self.size,
            extent=int(reach) if self._field else None,
            # Filters with small fields would otherwise draw a frame against the zero padding.
            wrap=settings.kind == "filter" and 8 * reach <= min(self.size),
        )
        self.steps = self._synthesizer.steps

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
        columns = units
        if self._layer.role == "conv":
            self._synthesizer.runner.narrow(units)
            columns = list(range(len(units)))
        objective = (neuron if self._centred else channel)(self._layer.name, columns)
        outcome = self._synthesizer(objective, units, lambda: meter.advance(len(units)))
        images = [to_image(picture[(..., *self._crop)]) for picture in outcome.pictures]
        saved = self._uncrop([as_saved(image) for image in images])
        figures = self._figures(objective, units, saved, finished=not outcome.interrupted)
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
        self, objective: Objective, units: list[int], saved: Tensor, finished: bool
    ) -> list[Figures]:
        view = self._synthesizer.view(saved)
        activations = objective(view)
        if not activations.isfinite().all():
            raise RunError(f"{self._layer.name} gives NaN or infinity. Check the weights.")
        flags = self._flags(objective, units, activations) if finished else {}
        figures = []
        for position, unit in enumerate(units):
            found: Figures = {"layer": self._layer.name, "unit": unit}
            if self._settings.kind == "class":
                found |= self._as_class(unit, view[self._layer.name][position])
            found |= {"activation": float(activations[position]), "dead": False}
            if position in flags:
                found[flags[position]] = True
            figures.append(found)
        return figures

    def _as_class(self, unit: int, output: Tensor) -> Figures:
        logits = output.reshape(len(output), -1).mean(1)
        confidences = logits.softmax(0) if len(logits) > 1 else logits.sigmoid()
        label = self._net.labels.name(unit)
        return ({"label": label} if label else {}) | {"confidence": float(confidences[unit])}

    def _flags(self, objective: Objective, units: list[int], activations: Tensor) -> dict[int, str]:
        """By position, why a picture does not beat noise: a dead unit, or a stalled ascent."""
        synthesizer = self._synthesizer
        noise = synthesizer.measure(objective, synthesizer.noise(units))
        enough = noise + 1e-5 * noise.abs()
        behind = (activations <= enough).nonzero().flatten().tolist()
        if not behind:
            return {}
        dead = synthesizer.measure(objective, synthesizer.trial(objective, units)) <= enough
        return {position: "dead" if dead[position] else "stalled" for position in behind}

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
