"""How much of a picture's effect survives changes that a viewer would not notice."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cnnviz.attribution.objectives import Objective
from cnnviz.attribution.priors import Synthesizer
from cnnviz.attribution.transforms import Blur, Warp, random_streams
from cnnviz.results.recipe import Figures

_WARPS = 4


def survival(
    synthesizer: Synthesizer, objective: Objective, pictures: Tensor, keys: Sequence[int]
) -> list[Figures]:
    """As shares of each picture's gain over noise, so that the activation's sign plays no part."""
    size, background = synthesizer.size, synthesizer.net.background
    shift = 0.03 * synthesizer.extent * max(size) / max(synthesizer.feed)
    warp = Warp(random_streams(2**32, keys), size, background, shift)  # no ascent has this seed
    changed = [Blur((1, 1))(pictures, 0), *(warp(pictures, 0) for _ in range(_WARPS))]
    noise, plain, blurred, *warped = (
        synthesizer.measure(objective, x) for x in (synthesizer.noise(keys), pictures, *changed)
    )
    kept = torch.stack([torch.stack(warped).mean(0), blurred]).sub(noise).div(plain - noise).T
    return [
        dict(zip(("warped", "blurred"), shares if gained else (None, None), strict=True))
        for shares, gained in zip(kept.tolist(), (plain > noise).tolist(), strict=True)
    ]
