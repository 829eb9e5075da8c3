"""Deep Dream (Mordvintsev et al. 2015): exaggerate what the network sees in a photo."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from cnnviz.attribution.ascent import Ascent, Outcome, ascend
from cnnviz.attribution.canvases import Retouch
from cnnviz.attribution.objectives import Objective, View, channel, whole_layer
from cnnviz.attribution.optimizers import Normalized
from cnnviz.attribution.transforms import Jitter, Tiles, Transform, clip, random_streams
from cnnviz.backbone.layers import Layer
from cnnviz.backbone.loading import Model, as_network
from cnnviz.backbone.machine import own_state, pass_memory, require_memory
from cnnviz.backbone.network import Network
from cnnviz.backbone.runner import Runner
from cnnviz.errors import InputError, RunError
from cnnviz.imaging.pixels import fit_size
from cnnviz.pipelines.job import AsSaved, Destination, Job, as_output, run
from cnnviz.pipelines.photos import (
    Made,
    Photo,
    PhotoSource,
    coarse_to_fine,
    large_enough,
    photo_job,
    pyramid,
    require_photo_model,
)
from cnnviz.progress import Listener, Meter, Note, ignore
from cnnviz.results.result import Result
from cnnviz.settings import DEFAULT_MODEL, DREAM_SIZE, DreamSettings, Precision
from cnnviz.units import Units, as_list, parse_units

_RATE = 0.009  # the RMS change of a pixel in one step, at strength 1
_COARSE_RESTRAINT = 0.3
_SOFTNESS = 0.2


@own_state()
def dream(
    photo: PhotoSource,
    model: Model = DEFAULT_MODEL,
    *,
    layer: str | Sequence[str] | None = None,
    units: Units | None = None,
    label: str | int | None = None,
    octaves: int = DreamSettings.octaves,
    octave_scale: float = DreamSettings.octave_scale,
    strength: float = DreamSettings.strength,
    size: int | None = DreamSettings.size,
    steps: int = DreamSettings.steps,
    seed: int = DreamSettings.seed,
    precision: Precision = DreamSettings.precision,
    device: str | None = None,
    output: Destination = None,
    listener: Listener = ignore,
) -> Result:
    """Dream with one or several layers, some of their `units`, or the class `label`."""
    settings = DreamSettings(
        layers=() if layer is None else tuple(as_list(layer)),
        octaves=octaves,
        octave_scale=octave_scale,
        strength=strength,
        size=size,
        steps=steps,
        seed=seed,
        precision=precision,
    )
    if label is not None and (settings.layers or units is not None):
        raise InputError("Give either a class, or layers and their units.")
    destination, source = as_output(output), Photo.read(photo)
    net = as_network(model, device, listener)
    if label is not None:
        index, *others = net.class_indices(label)
        if others:
            raise InputError("A dream takes one class.")
        settings = replace(settings, class_index=index)
    if units is not None:
        narrowest = min(_layers(net, settings), key=lambda layer: layer.units)
        chosen = parse_units(units, narrowest.units, narrowest.name)
        settings = replace(settings, units=tuple(chosen))
    return run(dream_job(net, settings, source, listener), destination, listener)


def dream_job(net: Network, settings: DreamSettings, photo: Photo, listener: Listener) -> Job:
    require_photo_model(net)
    layers = _layers(net, settings)
    # The default size bounds the work, and strength 0 has none.
    longest = min(max(photo.size), DREAM_SIZE) if settings.strength else max(photo.size)
    settings = replace(
        settings, layers=tuple(x.name for x in layers), size=settings.size or longest
    )
    for layer in layers:
        listener(Note(f"Layer: {net.layers.describe(layer)}"))
    size = fit_size(photo.size, settings.size or longest)
    listener(Note(f"Size: {size[1]}x{size[0]}"))
    if settings.strength:
        require_memory(pass_memory(net, layers, size), net.device)

    def make(as_saved: AsSaved) -> Made:
        fitted, runner = photo.fitted(max(size)), Runner(net, layers, settings.precision)
        outcome = _dream(runner, settings, fitted.tensor(net), listener)
        figures = {"layers": list(settings.layers)}
        return Made(
            fitted.repainted(outcome.pictures), figures, runner.record(), outcome.interrupted
        )

    return photo_job("dream", net, settings, [photo], f"{photo.stem}-dream", make)


def _layers(net: Network, settings: DreamSettings) -> list[Layer]:
    if settings.class_index is not None:
        return [net.layers.output]
    named = dict.fromkeys(net.layers[name] for name in settings.layers)
    return list(named) or [net.layers.default_dream()]


def _objective(layers: Sequence[Layer], settings: DreamSettings) -> Objective:
    if settings.class_index is not None:
        return channel(layers[0].name, settings.class_index)
    energies = [whole_layer(layer.name, settings.units) for layer in layers]

    def score(view: View) -> Tensor:
        # In logarithms each layer counts alike, whatever its scale.
        return torch.stack([(energy(view).mean() + 1e-20).log() for energy in energies])

    return Objective(score)


def _dream(runner: Runner, settings: DreamSettings, photo: Tensor, listener: Listener) -> Outcome:
    if not settings.strength:
        return Outcome(photo, 0, interrupted=False)
    net, layers, size = runner.net, runner.layers, (photo.shape[2], photo.shape[3])
    (stream,) = random_streams(settings.seed, [0])
    tiled = not net.takes_any_size(layers, size)
    move: Transform = Tiles(stream, net.input_size) if tiled else Jitter(stream, most=8)
    *coarse, _ = pyramid(size, settings.octave_scale, settings.octaves)
    smallest = min(net.input_size) // 2
    sizes = [s for s in coarse if (min(s) >= smallest if tiled else large_enough(net, layers, s))]
    sizes.append(size)
    if len(sizes) < settings.octaves:
        listener(Note(f"Octaves: {len(sizes)}, since more would be too small for the model."))
    objective = _objective(layers, settings)
    meter = Meter(listener, "dream", settings.steps * sum(map(math.prod, sizes)))

    def improve(start: Tensor, scaled: Tensor) -> Outcome:
        ascent = Ascent(
            objective,
            Retouch(start, decay=0.25, chroma=2.2),
            # Each later octave enlarges an early one's change, so early ones take shorter steps.
            Normalized(_RATE * settings.strength * (start.shape[2] / size[0]) ** _COARSE_RESTRAINT),
            settings.steps,
            [clip, move],
            (_SOFTNESS, _SOFTNESS),
        )
        return ascend(runner, ascent, lambda: meter.advance(start[0, 0].numel()))

    outcome = coarse_to_fine(photo, sizes, improve)
    if not outcome.interrupted and (outcome.pictures - photo).abs().max() < 1e-6:
        raise RunError("Nothing in this photo excites those units. Choose other units or layers.")
    return outcome
