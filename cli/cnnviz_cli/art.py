"""`dream`, `style` and `replay`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import cnnviz
from cnnviz.files import existing_file
from cnnviz.settings import DreamSettings, StyleSettings
from cnnviz_cli.options import (
    Device,
    ModelOptions,
    OutputOptions,
    PrecisionOption,
    Seed,
    Size,
    Units,
    names,
)
from cnnviz_cli.terminal import Terminal


def dream(
    model: ModelOptions,
    out: OutputOptions,
    terminal: Terminal,
    photo: Annotated[Path, Argument(help="The photo to dream on.")],
    layer: Annotated[list[str] | None, Option(help="Repeat it for several layers.")] = None,
    units: Units = None,
    label: Annotated[str | None, Option("--class", help="Dream of this class.")] = None,
    octaves: Annotated[int, Option(help="How many scales.")] = DreamSettings.octaves,
    octave_scale: Annotated[
        float, Option(help="The ratio between scales.")
    ] = DreamSettings.octave_scale,
    steps: Annotated[int, Option(help="Steps for each octave.")] = DreamSettings.steps,
    strength: Annotated[float, Option(help="0 returns the photo.")] = DreamSettings.strength,
    size: Size = DreamSettings.size,
    seed: Seed = DreamSettings.seed,
    precision: PrecisionOption = DreamSettings.precision,
) -> None:
    """Deep Dream: exaggerate what the network sees in a photo."""
    existing_file(photo, "picture")
    output = out.open()
    result = cnnviz.dream(
        photo,
        model.load(terminal),
        layer=names(layer),
        units=units,
        label=label,
        octaves=octaves,
        octave_scale=octave_scale,
        steps=steps,
        strength=strength,
        size=size,
        seed=seed,
        precision=precision,
        output=output,
        listener=terminal,
    )
    terminal.show(result)


def style(
    model: ModelOptions,
    out: OutputOptions,
    terminal: Terminal,
    content: Annotated[Path, Argument(help="The picture to repaint.")],
    styles: Annotated[list[Path], Argument(help="One style picture, or several to blend.")],
    content_weight: Annotated[
        float, Option(help="Higher keeps more of the content.")
    ] = StyleSettings.content_weight,
    tv: Annotated[float, Option(help="Total variation: higher is smoother.")] = StyleSettings.tv,
    style_layer: Annotated[
        list[str] | None, Option("--style-layer", "--layer", help="Repeat it for several layers.")
    ] = None,
    content_layer: Annotated[
        str | None, Option(help="The layer whose features are kept.")
    ] = StyleSettings.content_layer,
    size: Annotated[int, Option(help="Longest side of the result.")] = StyleSettings.size,
    steps: Annotated[int, Option(help="Most passes at each scale.")] = StyleSettings.steps,
    tolerance: Annotated[
        float, Option(help="Stop when ten passes gain less than this share of the loss.")
    ] = StyleSettings.tolerance,
    seed: Seed = StyleSettings.seed,
    precision: PrecisionOption = StyleSettings.precision,
) -> None:
    """Repaint a picture in the style of others."""
    for path in (content, *styles):
        existing_file(path, "picture")
    output = out.open()
    result = cnnviz.stylize(
        content,
        styles,
        model.load(terminal),
        content_weight=content_weight,
        tv=tv,
        style_layers=names(style_layer),
        content_layer=content_layer,
        size=size,
        steps=steps,
        tolerance=tolerance,
        seed=seed,
        precision=precision,
        output=output,
        listener=terminal,
    )
    terminal.show(result)


def replay(
    out: OutputOptions,
    terminal: Terminal,
    picture: Annotated[Path, Argument(help="A picture that cnnviz wrote.")],
    model: Annotated[
        str | None, Option(help="Your own model's code again, which a recipe may not run.")
    ] = None,
    inputs: Annotated[
        list[Path] | None,
        Option("--inputs", "--weights", help="A file or folder with the photos or weights used."),
    ] = None,
    device: Device = None,
) -> None:
    """Make a picture again from the recipe stored in it."""
    output = out.open(picture.suffix)
    result = cnnviz.replay(
        picture, model=model, inputs=inputs or [], device=device, output=output, listener=terminal
    )
    terminal.show(result)
