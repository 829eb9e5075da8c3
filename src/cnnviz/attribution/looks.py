"""The settings of the `natural` prior, for each kind of layer."""

from dataclasses import dataclass

from cnnviz.attribution.canvases import Spectrum
from cnnviz.attribution.transforms import (
    Schedule,
    at,
)
from cnnviz.settings import OBJECT_STEPS, TEXTURE_STEPS


@dataclass(frozen=True)
class Look:
    """The `natural` prior's settings. `rate` suits `steps` steps."""

    spectrum: Spectrum
    steps: int
    rate: float
    shrink: float
    softness: Schedule
    blur: Schedule  # fading, so that coarse structure settles first


# The first layers reward saturated stripes, which take long to straighten, at little cost a step.
_SHALLOW_DEPTH = 4
_SHALLOW = Look(
    Spectrum(decay=1.17, flat_below=2.0, chroma=1.0),
    steps=64,
    rate=0.58,
    shrink=0.03,
    softness=(0.25, 0.01),
    blur=(0.8, 0.58),
)


def texture_look(depth: int) -> Look:
    """The more convolutions lie before a layer, the more and the calmer steps it needs."""
    if depth <= _SHALLOW_DEPTH:
        return _SHALLOW
    deep = min(1, max(0, (depth - 6) / 28))
    steps = round(at(TEXTURE_STEPS, deep))
    return Look(
        Spectrum(decay=at((1.0, 1.05), deep), flat_below=2.5, chroma=1.0),
        steps,
        rate=22 / steps,
        shrink=at((0.05, 0.15), deep**0.6),
        softness=(0.42, 0.1),
        blur=(0.8, at((0.61, 0.54), deep**0.6)),
    )


# Objects hold together with softer gates and a steeper spectrum than textures want.
OBJECT = Look(
    Spectrum(decay=1.15, flat_below=1.5, chroma=1.35),
    OBJECT_STEPS,
    rate=0.4,
    shrink=0.25,
    softness=(1.3, 0.5),
    blur=(0.9, 0.4),
)
