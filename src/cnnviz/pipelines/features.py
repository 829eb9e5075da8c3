"""Feature visualization: the picture that most excites a filter, a neuron or a class."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace

from PIL import ImageStat

from cnnviz.backbone.layers import Layer
from cnnviz.backbone.loading import Model, as_network
from cnnviz.backbone.machine import own_state, pass_memory, require_memory
from cnnviz.backbone.network import Network
from cnnviz.errors import InputError, RunError
from cnnviz.files import slug
from cnnviz.pipelines.batches import even_slots, fill, largest_batch
from cnnviz.pipelines.job import AsSaved, Destination, Job, as_output, run
from cnnviz.pipelines.painter import Painter
from cnnviz.progress import Listener, Meter, Note, ignore
from cnnviz.results.picture import Order, Picture
from cnnviz.results.recipe import Recipe, Slot
from cnnviz.results.result import Result
from cnnviz.settings import (
    DEFAULT_MODEL,
    DEFAULT_UNIT_COUNT,
    MAX_BATCH,
    MOST_CLASSES_BY_DEFAULT,
    FeatureSettings,
    Precision,
    Prior,
    UnitKind,
    check_number,
)
from cnnviz.units import Units, parse_units


@own_state()
def visualize(
    model: Model = DEFAULT_MODEL,
    layer: str | None = FeatureSettings.layer,
    units: Units | None = None,
    *,
    kind: UnitKind = FeatureSettings.kind,
    classes: str | int | Iterable[str | int] | None = None,
    prior: Prior = FeatureSettings.prior,
    l1: float | None = FeatureSettings.l1,
    l2: float = FeatureSettings.l2,
    tv: float = FeatureSettings.tv,
    size: int | None = FeatureSettings.size,
    steps: int | None = FeatureSettings.steps,
    seed: int = FeatureSettings.seed,
    precision: Precision = FeatureSettings.precision,
    batch: int | None = None,
    device: str | None = None,
    output: Destination = None,
    listener: Listener = ignore,
) -> Result:
    """A picture for each of a layer's `units`, or for each of `classes` (labels or indices).

    The kind "filter" excites a unit's whole feature map, and "neuron" its centre.
    """
    settings = FeatureSettings(
        kind=kind if classes is None else "class",
        layer=layer,
        prior=prior,
        l1=l1,
        l2=l2,
        tv=tv,
        size=size,
        steps=steps,
        seed=seed,
        precision=precision,
    )
    check_number("batch", batch, 1, MAX_BATCH, whole=True)
    if settings.kind == "class" and (layer is not None or units is not None):
        raise InputError("Give either classes, or a layer and its units.")
    destination = as_output(output)
    net = as_network(model, device, listener)
    if classes is not None:
        units = net.class_indices(classes)
    result = run(feature_job(net, settings, units, listener, batch), destination, listener)
    alive = [picture for picture in result.pictures if not picture.figures.get("dead")]
    if alive and all(_erased(picture, settings) for picture in alive):
        raise RunError(
            "The units respond, but their pictures came out flat. "
            "Lower the penalties, or use the prior natural."
        )
    return result


def _erased(picture: Picture, settings: FeatureSettings) -> bool:
    """Unpenalized, a flat colour can be what a unit really wants."""
    held_back = settings.l1 or settings.l2 or settings.tv or "stalled" in picture.figures
    return bool(held_back) and max(ImageStat.Stat(picture.image).stddev) < 1


def feature_job(
    net: Network,
    settings: FeatureSettings,
    units: Units | None,
    listener: Listener,
    batch: int | None = None,
    slots: Sequence[Slot] = (),
) -> Job:
    layer = _layer(net, settings)
    chosen = _units(layer, settings.kind, units)
    listener(Note(f"Layer: {net.layers.describe(layer)}"))
    if settings.kind == "filter" and layer is next(iter(net.layers)) and layer.role == "conv":
        listener(Note("This layer is linear, so flat colours excite its mean most. Try `neuron`."))
    painter = Painter(net, layer, settings)
    settings = replace(settings, layer=layer.name, steps=painter.steps)
    bytes_each = pass_memory(net, [layer], painter.largest_size)
    require_memory(bytes_each * max([batch or 1, *(size for _, size in slots)]), net.device)
    listener(Note("Size: {1}x{0}".format(*painter.cropped_size)))

    def make(orders: Sequence[Order], as_saved: AsSaved) -> Iterator[Picture]:
        largest = batch or largest_batch(bytes_each, net.device)
        slot_of = dict(zip(chosen, slots, strict=False))
        places = [slot_of[o.recipe.units[0]] for o in orders] if slots else None
        batches = fill(orders, places or even_slots(len(orders), largest))
        meter = Meter(listener, settings.kind, painter.steps * sum(map(len, batches)))
        for group in batches:
            pictures = painter.paint(group, as_saved, meter)
            yield from pictures
            if pictures[0].recipe.unfinished:
                return

    recipe = Recipe(job="visualize", model=net.record, settings=asdict(settings))
    prefix = "class" if settings.kind == "class" else f"{slug(layer.name)}-{settings.kind}"
    digits = len(str(layer.units - 1))
    orders = []
    for unit in chosen:
        label = net.labels.name(unit) if settings.kind == "class" else None
        stem = f"{prefix}-{unit:0{digits}}-{slug(label or '')}".rstrip("-")
        orders.append(Order(replace(recipe, units=(unit,)), stem))
    alias = next(iter(net.layers.aliases(layer)), None)
    where = "classes" if settings.kind == "class" else f"{settings.kind}s of {layer.name}"
    title = f"{net.name}: {where}{f' ({alias})' if alias else ''}, prior {settings.prior}"
    stem = f"{slug(net.name)}-{orders[0].stem if len(orders) == 1 else prefix}"
    return Job(stem, title, orders, make)


def _layer(net: Network, settings: FeatureSettings) -> Layer:
    if settings.kind == "class":
        return net.layers.output
    if settings.layer is not None:
        return net.layers[settings.layer]
    return net.layers.default_filter() if settings.kind == "filter" else net.layers.default_neuron()


def _units(layer: Layer, kind: UnitKind, units: Units | None) -> list[int]:
    if units is not None:
        return parse_units(units, layer.units, layer.name)
    if kind != "class":
        return list(range(min(DEFAULT_UNIT_COUNT, layer.units)))
    if layer.units > MOST_CLASSES_BY_DEFAULT:
        raise InputError(f"The model has {layer.units} classes. Name some, by label or index.")
    return list(range(layer.units))
