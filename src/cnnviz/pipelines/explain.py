"""Heatmaps: which parts of a picture a class or unit rests on."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from cnnviz.attribution import faithfulness
from cnnviz.attribution.explainer import Batch, Explainer
from cnnviz.attribution.saliency import FROM_LAYER, SIGNED, Heatmap
from cnnviz.backbone.layers import Layer
from cnnviz.backbone.loading import Model, as_network
from cnnviz.backbone.machine import own_state, pass_memory, reusing_memory
from cnnviz.backbone.network import Network
from cnnviz.backbone.runner import run_record
from cnnviz.errors import InputError, RunError
from cnnviz.files import slug
from cnnviz.imaging.heatmaps import colour_bar, full_colour
from cnnviz.imaging.pixels import fit_image, flatten
from cnnviz.imaging.placing import at_size, over_photo
from cnnviz.imaging.reading import read_image
from cnnviz.imaging.sheets import make_sheet
from cnnviz.pipelines.batches import largest_batch
from cnnviz.pipelines.inputs import Input, Listed, PhotoSources, input_batches, list_photos
from cnnviz.pipelines.job import AsSaved, Destination, Job, as_output, run
from cnnviz.pipelines.photos import Photo
from cnnviz.progress import Listener, Meter, Note, ignore
from cnnviz.results.picture import Order, Picture, sheet_recipe
from cnnviz.results.recipe import Figures, FileRecord, Recipe
from cnnviz.results.result import Result
from cnnviz.settings import DEFAULT_MODEL, OVERLAY_SIZE, SHEET_UNITS, ExplainSettings
from cnnviz.units import Units, as_list, parse_units

_BATCH, _BATCH_PIXELS = 8, 8 * 224 * 224
_TILE = 320  # on a sheet of several
_FULL_COLOUR = 0.995  # the quantile; a few pixels of a gradient would outshine all others


@own_state()
def explain(
    pictures: PhotoSources,
    model: Model = DEFAULT_MODEL,
    *,
    method: str | Sequence[str] = ExplainSettings.methods,
    classes: str | int | Iterable[str | int] | None = None,
    layer: str | None = None,
    units: Units | None = None,
    cam_layer: str | None = ExplainSettings.cam_layer,
    crop: bool = ExplainSettings.crop,
    evidence: bool = ExplainSettings.evidence,
    size: int | None = ExplainSettings.size,
    steps: int | None = ExplainSettings.steps,
    seed: int = ExplainSettings.seed,
    device: str | None = None,
    output: Destination = None,
    listener: Listener = ignore,
) -> Result:
    """An overlay for each picture, method and class: by default the class that the model finds.

    With `units`, those of `layer` are explained. Without, `layer` stands for `cam_layer`.
    """
    settings = ExplainSettings(
        methods=tuple(dict.fromkeys(as_list(method))),
        cam_layer=cam_layer or (layer if units is None else None),
        crop=crop,
        evidence=evidence,
        size=size,
        steps=steps,
        seed=seed,
    )
    if units is not None and (classes is not None or layer is None):
        raise InputError("Give either classes, or a layer and its units.")
    destination = as_output(output, arrays=True)
    photos = list_photos(pictures, destination.folder if destination else None)
    net = as_network(model, device, listener)
    if units is not None:
        found = net.layers.named_or_default(layer)
        chosen = parse_units(units, found.units, found.name)
        settings = replace(settings, layer=found.name, units=tuple(chosen))
    elif classes is not None:
        settings = replace(settings, units=tuple(net.class_indices(classes)))
    job = explain_job(net, settings, photos, listener)
    if destination and len(photos) > 1 and len(job.orders) > SHEET_UNITS:
        destination = destination.as_folder(
            job.stem, f"One sheet shows {SHEET_UNITS} heatmaps at most."
        )
    with reusing_memory():
        return run(job, destination, listener)


def explain_job(
    net: Network, settings: ExplainSettings, photos: Sequence[Listed], listener: Listener
) -> Job:
    target = net.layers[settings.layer] if settings.layer else net.layers.output
    parse_units(settings.units or 0, target.units, target.name)
    source = _cam_layer(net, target, settings) if FROM_LAYER.keys() & settings.methods else None
    if source:
        listener(Note(f"Feature maps: {net.layers.describe(source)}"))
    settings = replace(settings, layer=target.name, cam_layer=source.name if source else None)
    most = max(_BATCH, min(64, _BATCH_PIXELS // (net.input_size[0] * net.input_size[1])))
    batch = min(most, largest_batch(pass_memory(net, [target], net.input_size), net.device))
    maker = _Maker(net, settings, target, source, batch)
    recipe = Recipe(job="explain", model=net.record, settings=asdict(settings))
    names = [
        f"{method}-{unit}" for method in settings.methods for unit in settings.units or ["top"]
    ]
    own = {
        id(photo): [
            Order(replace(recipe, inputs=(record,), units=(number,)), f"{stem}-{name}")
            for number, name in enumerate(names)
        ]
        for photo, (record, stem) in zip(photos, _identities(photos), strict=True)
    }

    def make(orders: Sequence[Order], as_saved: AsSaved) -> Iterator[Picture]:
        wanted = {order.stem for order in orders}
        waiting = [x for x in photos if any(order.stem in wanted for order in own[id(x)])]
        meter, enough = Meter(listener, "explain", len(waiting)), settings.size or OVERLAY_SIZE
        fresh = len(waiting) == len(photos)
        for inputs in input_batches(waiting, net, batch, listener, enough, settings.crop, fresh):
            started = maker.explainer.start(torch.cat([x.pixels for x in inputs]), settings.units)
            for row, item in enumerate(inputs):
                made = maker.pictures(started, row, item, own[id(item.listed)])
                yield from (picture for picture in made if picture.stem in wanted)
                meter.advance()

    orders = [order for of_photo in own.values() for order in of_photo]
    stem = orders[0].stem if len(orders) == 1 else "explained"
    stem = (
        f"{orders[0].stem.removesuffix(names[0])}{stem}" if len(photos) == 1 < len(orders) else stem
    )
    columns = len(settings.units) if len(photos) == 1 < len(settings.units) else len(names)
    sheet = partial(_sheet, signed=maker.signed, columns=columns if 1 < columns <= 12 else None)
    files = [x.source for x in photos if isinstance(x.source, Path)]
    return Job(stem, f"{net.name}: {target.name}", orders, make, files, True, sheet)


def _cam_layer(net: Network, target: Layer, settings: ExplainSettings) -> Layer:
    every = list(net.layers)
    earlier = every[: every.index(target) + 1]
    maps = [x for x in earlier if x.spatial and (x.role != "pool" or x is target)]
    found = net.layers[settings.cam_layer] if settings.cam_layer else next(reversed(maps), None)
    if found and not settings.cam_layer and 2 * every.index(found) < len(earlier) - 16:
        found = None  # a transformer's only feature map is its first
    if found is None or not found.spatial or found not in earlier:
        raise InputError(
            f"gradcam and layercam need a feature map before {target.name}. "
            "Name one with --cam-layer, or use --method integrated."
        )
    return found


def _identities(photos: Sequence[Listed]) -> Iterator[tuple[FileRecord, str]]:
    """Each photo's record, and a stem that no other has."""
    known = []
    for listed in photos:
        if isinstance(path := listed.source, Path):
            record = FileRecord(path.name, "")
            with suppress(OSError):  # it is named and left out when its turn comes
                record = FileRecord.of(path)
            known.append((record, slug(path.stem) or "picture"))
        else:
            known.append((Photo.read(listed.source).record, "picture"))
    shared, used = Counter(stem.casefold() for _, stem in known), Counter[str]()
    for record, stem in known:
        stem += f"-{record.sha256[:8]}" * (shared[stem.casefold()] > 1)
        used[stem.casefold()] += 1
        yield record, stem + f"-{used[stem.casefold()]}" * (used[stem.casefold()] > 1)


class _Maker:
    def __init__(
        self,
        net: Network,
        settings: ExplainSettings,
        target: Layer,
        source: Layer | None,
        batch: int,
    ) -> None:
        self._net, self._settings, self._target = net, settings, target
        self._explainer_of = partial(Explainer, target=target, source=source, batch=batch)
        self.explainer = self._explainer_of(net)
        self.signed = any(method in SIGNED for method in settings.methods)

    @cached_property
    def _ignorant(self) -> Explainer:
        return self._explainer_of(faithfulness.randomized(self._net, self._settings.seed))

    def pictures(
        self, batch: Batch, row: int, item: Input, orders: Sequence[Order]
    ) -> Iterator[Picture]:
        """For one photo. Its maps of one method share a scale, so that classes can be compared."""
        settings, waiting, chance = self._settings, iter(orders), dict[int, Figures]()
        longest = settings.size or min(OVERLAY_SIZE, max(item.photo.size))
        shown = fit_image(flatten(item.photo.image).convert("L"), longest)
        run = replace(run_record(self._net, torch.float32), slots=((0, 1),))
        for method in settings.methods:
            columns = range(len(batch.units[row]))
            maps = [batch.heatmap(method, row, c, settings.steps, settings.seed) for c in columns]
            if not all(x.values.isfinite().all() for x in maps):
                raise RunError("The model gives NaN or infinity. Check its weights.")
            scale = max(
                full_colour(x.values, 1 if method in FROM_LAYER else _FULL_COLOUR) for x in maps
            )
            for unit, heatmap in zip(batch.units[row], maps, strict=True):
                values, order = heatmap.values.cpu(), next(waiting)
                figures: Figures = {"picture": item.photo.record.name, "method": method}
                figures |= self._about(unit, batch.values[row]) | heatmap.figures
                span = float(values.max() - values.min())
                figures |= {"scale": scale, "constant": span <= 1e-6 * float(values.abs().max())}
                if settings.evidence:
                    figures |= self._evidence(item.pixels, method, unit, heatmap, chance)
                image = over_photo(values, scale, self.signed, shown, settings.crop)
                raw = _raw(
                    values,
                    item.photo,
                    settings.size or OVERLAY_SIZE,
                    settings.crop,
                    keep_sum=method == "integrated",
                )
                recipe = replace(order.recipe, run=run, figures=figures)
                yield Picture(image, recipe, order.stem, values=raw)

    def _about(self, unit: int, values: Tensor) -> Figures:
        figures: Figures = {"layer": self._target.name, "unit": unit}
        if self._target is self._net.layers.output:
            figures |= self._net.as_class(unit, values)
        return figures | {"activation": float(values[unit])}

    def _evidence(
        self, picture: Tensor, method: str, unit: int, heatmap: Heatmap, chance: dict[int, Figures]
    ) -> Figures:
        def read(values: Tensor) -> Tensor:
            of_class = self._target is self._net.layers.output
            return (self._net.chances(values) if of_class else values)[:, unit]

        probe, seed = self.explainer.probe, self._settings.seed
        if unit not in chance:
            chance[unit] = faithfulness.by_chance(probe, picture, read, seed)
        steps = int(heatmap.figures.get("steps", 0)) or self._settings.steps
        blind = self._ignorant.start(picture, [unit]).heatmap(method, 0, 0, steps, seed)
        return {
            **faithfulness.deletion_and_insertion(probe, picture, heatmap.values, read),
            **chance[unit],
            "randomized": faithfulness.rank_correlation(heatmap.values, blind.values),
        }


def _raw(
    values: Tensor, photo: Photo, enough: int, crop: bool, keep_sum: bool
) -> Callable[[], Tensor]:
    """Made on demand: the photo may be huge, and then was read with sides of just `enough`."""
    path, size = photo.path, photo.size
    reduced = min(size) >= enough

    def make() -> Tensor:
        width, height = read_image(path).size if path and reduced else size[::-1]
        return at_size(values, (height, width), crop, keep_sum=keep_sum)

    return make


def _sheet(pictures: Sequence[Picture], title: str, signed: bool, columns: int | None) -> Picture:
    shown = pictures[: SHEET_UNITS - SHEET_UNITS % (columns or 1)]
    if len({picture.recipe.inputs for picture in pictures}) == 1:
        shown = pictures
    title += f", the first {len(shown)} of {len(pictures)}" * (len(shown) < len(pictures))
    tiles: list[Image.Image] = []
    for picture in shown:
        image = picture.image
        tiles.append(
            fit_image(image, _TILE) if len(shown) > 1 and max(image.size) > _TILE else image
        )
    scales = {picture.figures["scale"] for picture in shown}
    high, caption = "1", "share of each map's scale"
    if len(scales) == 1:
        high, caption = f"{scales.pop():.3g}", shown[0].figures["method"]
    legend = colour_bar(signed, f"-{high}" if signed else "0", high, caption)
    image = make_sheet(tiles, [_caption(x.figures) for x in shown], title, columns, legend)
    return Picture(image, sheet_recipe([picture.recipe for picture in shown]), "sheet")


def _caption(figures: Figures) -> list[str]:
    name = figures.get("label") or f"unit {figures['unit']}"
    lines = [name + (f" ({figures['confidence']:.0%})" if "confidence" in figures else "")]
    lines.append(figures["picture"] or "")
    lines.append(
        f"{figures['method']}: "
        + ("constant" if figures["constant"] else f"{figures['scale']:.2g}")
    )
    for kind in ("deletion", "insertion") if "deletion" in figures else ():
        lines.append(f"{kind} {figures[kind]:.2g}, by chance {figures[f'random_{kind}']:.2g}")
    if figures.get("randomized") is not None:
        lines.append(f"like a random model's: {figures['randomized']:.2f}")
    return lines
