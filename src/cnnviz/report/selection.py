"""Which layers and units a report shows."""

import re
from collections.abc import Sequence

from cnnviz.backbone.layers import Layer
from cnnviz.backbone.network import Network
from cnnviz.errors import InputError
from cnnviz.evidence.gallery import spread
from cnnviz.settings import MAX_REPORT_UNITS, REPORT_UNITS, UnitKind
from cnnviz.units import Units, parse_units

_FEW_LAYERS, _STAGES = 8, 4
_SMALL_FIELD = 48  # pixels


def select(net: Network, names: Sequence[str], units: Units | None) -> dict[Layer, list[int]]:
    """In running order. A layer with fewer units than were asked for gives those that it has."""
    layers = {net.layers[name] for name in names} or set(_usual_layers(net))
    widest = max(layers, key=lambda layer: layer.units)
    asked = None if units is None else parse_units(units, widest.units, widest.name)
    chosen = {}
    for layer in (x for x in net.layers if x in layers):
        if asked is not None:
            chosen[layer] = [unit for unit in asked if unit < layer.units]
        elif layer is net.layers.output:  # neighbouring classes are much alike
            chosen[layer] = spread(layer.units, REPORT_UNITS)
        else:
            chosen[layer] = list(range(min(layer.units, REPORT_UNITS)))
    if (count := sum(map(len, chosen.values()))) > MAX_REPORT_UNITS:
        raise InputError(f"That is {count:,} units, and a report takes {MAX_REPORT_UNITS:,}.")
    return {layer: own for layer, own in chosen.items() if own}


def extended(
    net: Network, chosen: dict[Layer, list[int]], earlier: dict[str, list[int]]
) -> dict[Layer, list[int]]:
    both = {x: [*chosen.get(x, ()), *earlier.get(x.name, ())] for x in net.layers}
    return {layer: list(dict.fromkeys(own)) for layer, own in both.items() if own}


def kind_for(net: Network, layer: Layer) -> UnitKind:
    """A small field is drawn alone, at the scale of its real patches; a large one as a texture."""
    if layer is net.layers.output:
        return "class"
    small = layer.field and max(span.size for span in layer.field) <= _SMALL_FIELD
    return "neuron" if small or len(layer.shape) == 1 else "filter"


def _usual_layers(net: Network) -> list[Layer]:
    layers = net.layers
    weighted = [x for x in layers if x.weighted]
    if len(weighted) <= _FEW_LAYERS:
        is_output = bool(weighted) and weighted[-1].shape == layers.output.shape
        return [*weighted[: len(weighted) - is_output], layers.output]
    stages = [x for x in layers.stages() if layers.depth(x) > 1]
    if len(stages) < 3:  # a transformer keeps one resolution
        stages = [x for x in layers if re.fullmatch(r"\w+\.\d+", x.name)] or weighted
    later = [stages[-1 - index] for index in spread(len(stages), _STAGES + 1)]
    return [weighted[0], *later, layers.output]
