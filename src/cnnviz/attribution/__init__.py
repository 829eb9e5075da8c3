"""The engine: one ascent loop, and the objectives, canvases and priors that it runs with."""

from cnnviz.attribution.objectives import (
    Objective,
    View,
    channel,
    direction,
    diversity,
    logit,
    neuron,
    whole_layer,
)
from cnnviz.attribution.regularizers import l1, l2, total_variation
from cnnviz.attribution.search import maximize

__all__ = [
    "Objective",
    "View",
    "channel",
    "direction",
    "diversity",
    "l1",
    "l2",
    "logit",
    "maximize",
    "neuron",
    "total_variation",
    "whole_layer",
]
