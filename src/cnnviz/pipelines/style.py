"""Style transfer (Gatys et al. 2015): keep one picture's features, match another's Gram matrices.

Unlike the paper's, each loss is relative to its target, so that one weight suits every picture,
size and model, and the picture grows from coarse to fine, which gives large strokes room.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from cnnviz.attribution.ascent import Ascent, Outcome, ascend
from cnnviz.attribution.canvases import Retouch
from cnnviz.attribution.gram import gram
from cnnviz.attribution.matching import content_loss, gram_loss
from cnnviz.attribution.objectives import Objective, View
from cnnviz.attribution.optimizers import LBFGS
from cnnviz.attribution.regularizers import out_of_range, total_variation
from cnnviz.attribution.transforms import Resize, clip
from cnnviz.backbone.loading import Model, as_network
from cnnviz.backbone.machine import own_state, pass_memory, require_memory
from cnnviz.backbone.network import Network
from cnnviz.backbone.runner import Runner
from cnnviz.errors import InputError, RunError
from cnnviz.imaging.pixels import Size, fit_image, fit_size, flatten, resize, to_tensor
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
from cnnviz.settings import DEFAULT_MODEL, Precision, StyleSettings
from cnnviz.units import as_list

_COARSEST = 128
_COARSE_LENIENCE = 2  # a coarse scale is only the next one's start, so it stops sooner
_USUAL_PASSES = 60


@own_state()
def stylize(
    content: PhotoSource,
    style: PhotoSource | Sequence[PhotoSource],
    model: Model = DEFAULT_MODEL,
    *,
    content_weight: float = StyleSettings.content_weight,
    tv: float = StyleSettings.tv,
    style_layers: str | Sequence[str] = StyleSettings.style_layers,
    content_layer: str | None = StyleSettings.content_layer,
    size: int = StyleSettings.size,
    steps: int = StyleSettings.steps,
    tolerance: float = StyleSettings.tolerance,
    seed: int = StyleSettings.seed,
    precision: Precision = StyleSettings.precision,
    device: str | None = None,
    output: Destination = None,
    listener: Listener = ignore,
) -> Result:
    """Repaint `content` in the manner of `style`, or of an even blend of several.

    Each scale ends after `steps` passes, or once ten cut the loss by less than `tolerance` of it.
    """
    settings = StyleSettings(
        content_weight=content_weight,
        tv=tv,
        style_layers=tuple(as_list(style_layers)),
        content_layer=content_layer,
        size=size,
        steps=steps,
        tolerance=tolerance,
        seed=seed,
        precision=precision,
    )
    destination = as_output(output)
    photos = [Photo.read(source) for source in (content, *as_list(style))]
    net = as_network(model, device, listener)
    return run(style_job(net, settings, photos, listener), destination, listener)


def style_job(
    net: Network, settings: StyleSettings, photos: Sequence[Photo], listener: Listener
) -> Job:
    """`photos` is the content and then the styles."""
    require_photo_model(net)
    if len(photos) < 2:
        raise InputError("Give at least one style picture.")
    content, *styles = photos
    style_layers = [net.layers[x] for x in settings.style_layers] or net.layers.default_style()
    named = settings.content_layer
    content_layer = net.layers[named] if named else net.layers.default_content()
    layers = list(dict.fromkeys([content_layer, *style_layers]))
    if flat := [layer.name for layer in layers if len(layer.shape) < 2]:
        raise InputError(f"{flat[0]} has no feature maps. Style needs a convolutional layer.")
    settings = replace(
        settings,
        style_layers=tuple(layer.name for layer in style_layers),
        content_layer=content_layer.name,
    )
    size = fit_size(content.size, settings.size)
    listener(Note(f"Style layers: {', '.join(settings.style_layers)}"))
    listener(Note(f"Content layer: {net.layers.describe(content_layer)}"))
    listener(Note(f"Size: {size[1]}x{size[0]}"))
    largest = max((fit_size(photo.size, settings.size) for photo in photos), key=math.prod)
    history = (2 * LBFGS.HISTORY + 8) * 12 * math.prod(size)
    require_memory(pass_memory(net, layers, largest) + history, net.device)

    def make(as_saved: AsSaved) -> Made:
        runner = Runner(net, layers, settings.precision)
        transfer = _Transfer(runner, settings, content, styles)
        outcome = transfer.run(listener)
        image = transfer.content.repainted(outcome.pictures)
        loss = transfer.measure(to_tensor(as_saved(image)).to(net.device))
        figures = {"loss": loss, "passes": outcome.steps}
        return Made(image, figures, runner.record(), outcome.interrupted)

    return photo_job("stylize", net, settings, photos, f"{content.stem}-as-{styles[0].stem}", make)


class _Transfer:
    def __init__(
        self, runner: Runner, settings: StyleSettings, content: Photo, styles: Sequence[Photo]
    ) -> None:
        self._runner, self._net, self._settings = runner, runner.net, settings
        self.content = content.fitted(settings.size)
        self._styles = [flatten(style.fitted(settings.size).image) for style in styles]
        self._sizes = [self.content.size, *((s.height, s.width) for s in self._styles)]
        self._any_size = all(self._net.takes_any_size(runner.layers, s) for s in self._sizes)

    def run(self, listener: Listener) -> Outcome:
        settings, sizes = self._settings, self._scales()
        expected = min(settings.steps, _USUAL_PASSES) if settings.tolerance else settings.steps
        meter = Meter(listener, "style", expected * sum(map(math.prod, sizes)))

        def improve(start: Tensor, content: Tensor) -> Outcome:
            pixels = start[0, 0].numel()
            finest = start.shape[2:] == sizes[-1]
            penalties = settings.tv * total_variation() + out_of_range()
            ascent = Ascent(
                -(self._loss(content, self._runner) + penalties),
                Retouch(start, decay=0.65, chroma=4, coarsest=256),
                LBFGS(settings.tolerance * (1 if finest else _COARSE_LENIENCE)),
                settings.steps,
                [clip, Resize(self._feed(start))],
            )
            return ascend(self._runner, ascent, lambda: meter.advance(pixels))

        return coarse_to_fine(self.content.tensor(self._net), sizes, improve)

    def measure(self, picture: Tensor) -> float:
        """The loss without penalties, on the unmodified model."""
        stock = self._runner.stock
        view = View(self._net, picture, stock(resize(picture, self._feed(picture))))
        return float(self._loss(self.content.tensor(self._net), stock)(view))

    def _loss(self, content: Tensor, network: Callable[[Tensor], dict[str, Tensor]]) -> Objective:
        """The mean Gram loss plus the weighted content loss, at the size of `content`."""
        names, content_name = self._settings.style_layers, str(self._settings.content_layer)
        grams = []
        with torch.no_grad():
            for style in self._styles:
                picture = to_tensor(fit_image(style, max(content.shape[2:]))).to(content.device)
                maps = network(resize(picture, self._feed(picture)))
                grams.append({name: gram(maps[name]) for name in names})
            features = network(resize(content, self._feed(content)))[content_name].float()
        loss = self._settings.content_weight * content_loss(content_name, features)
        for name in names:
            target = torch.stack([of_style[name] for of_style in grams]).mean(0)
            if not target.any():
                raise RunError(f"The style excites nothing in {name}. Choose other layers.")
            loss += gram_loss(name, target) / len(names)
        return loss

    def _feed(self, picture: Tensor) -> Size:
        return (picture.shape[2], picture.shape[3]) if self._any_size else self._net.input_size

    def _scales(self) -> list[Size]:
        """Halving down to about `_COARSEST`, while the content and each style still fit."""
        count = 1 + max(0, round(math.log2(self._settings.size / _COARSEST)))
        *coarse, finest = pyramid(self.content.size, 2, count if self._any_size else 1)
        thinnest = min(self._sizes, key=min)
        layers = self._runner.layers
        fitting = [s for s in coarse if large_enough(self._net, layers, fit_size(thinnest, max(s)))]
        return [*fitting, finest]
