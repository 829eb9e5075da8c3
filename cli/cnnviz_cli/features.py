"""`filter`, `neuron` and `class`."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Annotated, Any

from typer import Argument, Option

import cnnviz
from cnnviz.settings import (
    DEFAULT_UNIT_COUNT,
    OBJECT_STEPS,
    TEXTURE_STEPS,
    FeatureSettings,
    Prior,
    UnitKind,
)
from cnnviz_cli.options import ModelOptions, OutputOptions, PrecisionOption, Seed, Size, Units
from cnnviz_cli.terminal import Terminal

_STEPS = f"{TEXTURE_STEPS[0]} to {TEXTURE_STEPS[1]} for feature maps, else {OBJECT_STEPS}"
Layer = Annotated[
    str | None, Option(help="A module path, a paper name such as conv3_1, convN or fcN.")
]


@dataclass(frozen=True)
class SynthesisOptions:
    prior: Annotated[
        Prior, Option(help="natural: the best picture. l1: sparse. none: bare ascent on pixels.")
    ] = FeatureSettings.prior
    l1: Annotated[float | None, Option(help="Weight of the L1 penalty.")] = FeatureSettings.l1
    l2: Annotated[float, Option(help="Weight of the L2 penalty.")] = FeatureSettings.l2
    tv: Annotated[float, Option(help="Weight of total variation.")] = FeatureSettings.tv
    size: Size = FeatureSettings.size
    steps: Annotated[int | None, Option(help="Steps of ascent.", show_default=_STEPS)] = (
        FeatureSettings.steps
    )
    seed: Seed = FeatureSettings.seed
    batch: Annotated[int | None, Option(help="Units at once.", show_default="fits memory")] = None
    precision: PrecisionOption = FeatureSettings.precision


def _units_command(kind: UnitKind, summary: str) -> Callable[..., None]:
    def command(
        how: SynthesisOptions,
        model: ModelOptions,
        out: OutputOptions,
        terminal: Terminal,
        layer: Layer = None,
        units: Units = None,
    ) -> None:
        _visualize(how, model, out, terminal, kind=kind, layer=layer, units=units)

    command.__doc__ = f"{summary} The first {DEFAULT_UNIT_COUNT} units by default."
    return command


filters = _units_command("filter", "The picture that most excites each convolution filter.")
neurons = _units_command(
    "neuron", "The picture that most excites each fully connected neuron, or a filter's centre."
)


def classes(
    how: SynthesisOptions,
    model: ModelOptions,
    out: OutputOptions,
    terminal: Terminal,
    names: Annotated[
        list[str] | None,
        Argument(
            metavar="[CLASS]...", help="Labels or indices. None: all classes of a small model."
        ),
    ] = None,
) -> None:
    """The picture that most excites each class's output neuron."""
    _visualize(how, model, out, terminal, kind="class", classes=names or None)


def _visualize(
    how: SynthesisOptions, model: ModelOptions, out: OutputOptions, terminal: Terminal, **what: Any
) -> None:
    output = out.open()
    net = model.load(terminal)
    terminal.show(cnnviz.visualize(net, **what, **asdict(how), output=output, listener=terminal))
