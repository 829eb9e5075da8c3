"""Penalties on the picture itself. Subtract them from an objective."""

from torch import Tensor

from cnnviz.attribution.objectives import Objective, View


def l1() -> Objective:
    """`sum(abs(x))`, with `x` measured from the data's background."""
    return Objective(lambda view: _ink(view).abs().sum((1, 2, 3)), "l1")


def l2() -> Objective:
    """`sum(x ** 2)`, with `x` measured from the data's background."""
    return Objective(lambda view: _ink(view).square().sum((1, 2, 3)), "l2")


def total_variation() -> Objective:
    """The squared differences between neighbouring pixels, divided by the number of values."""

    def score(view: View) -> Tensor:
        rows, columns = (view.picture.diff(dim=d).square().sum((1, 2, 3)) for d in (2, 3))
        return (rows + columns) / view.picture[0].numel()

    return Objective(score, "total_variation")


def out_of_range() -> Objective:
    """The mean squared distance from [0, 1], for canvases that can leave that range."""
    return Objective(
        lambda view: (view.picture - view.picture.clamp(0, 1)).square().mean((1, 2, 3)),
        "out_of_range",
    )


def _ink(view: View) -> Tensor:
    return view.picture - view.net.background
