"""Making a picture again from its recipe, which is untrusted: it names files and runs no code."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import torch
from torch import nn

from cnnviz.backbone.labels import IMAGENET
from cnnviz.backbone.loading import Model, as_network, load
from cnnviz.backbone.machine import own_state
from cnnviz.backbone.network import Network
from cnnviz.errors import InputError
from cnnviz.files import PathLike, existing_file, sha256, slug
from cnnviz.pipelines.dream import dream_job
from cnnviz.pipelines.explain import explain_job
from cnnviz.pipelines.features import feature_job
from cnnviz.pipelines.inputs import list_photos
from cnnviz.pipelines.inversion import accent_job, invert_job
from cnnviz.pipelines.job import Destination, Job, as_output, run
from cnnviz.pipelines.photos import Photo
from cnnviz.pipelines.style import style_job
from cnnviz.progress import Listener, Note, ignore
from cnnviz.results.recipe import FileRecord, ModelRecord, parse, read_recipe
from cnnviz.results.result import Result
from cnnviz.settings import (
    AccentSettings,
    DreamSettings,
    ExplainSettings,
    FeatureSettings,
    InvertSettings,
    StyleSettings,
)
from cnnviz.units import as_list

_SETTINGS = {
    "visualize": FeatureSettings,
    "dream": DreamSettings,
    "stylize": StyleSettings,
    "explain": ExplainSettings,
    "invert": InvertSettings,
    "accentuate": AccentSettings,
}
_OF_ONE_PHOTO: dict[str, Callable[..., Job]] = {
    "dream": dream_job,
    "invert": invert_job,
    "accentuate": accent_job,
}


@own_state()
def replay(
    picture: PathLike,
    *,
    model: Model | None = None,
    inputs: PathLike | Sequence[PathLike] = (),
    device: str | None = None,
    output: Destination = None,
    listener: Listener = ignore,
) -> Result:
    """Make `picture` again. `model` is needed only if it was built by your own code.

    Photos, weights and labels are looked for beside the picture, in the current folder and
    under `inputs` (files or folders).
    """
    path = existing_file(picture, "picture")
    destination, recipe = as_output(output), read_recipe(path)
    if recipe.job == "maximize":
        raise InputError(f"{path} came from an objective written in Python. Run that code again.")
    if recipe.job == "strip":
        raise InputError(f"{path} shows several models. Write a folder, and replay its pictures.")
    settings = parse(_SETTINGS[recipe.job], json.dumps(recipe.settings), f"The recipe in {path}")
    count = len(recipe.inputs)
    slots = recipe.run.slots if recipe.run else ()
    if (
        recipe.run is None
        or len(slots) != len(recipe.units)
        or (recipe.job in _OF_ONE_PHOTO and count != 1)
        or (recipe.job == "visualize" and not recipe.units)
    ):
        raise InputError(f"The recipe in {path} is damaged: parts of it are missing.")
    finder = _Finder(path.parent, as_list(inputs))
    files = finder.find_all(recipe.inputs)
    if device is None and recipe.run.device == "cpu":
        device = "cpu"
    net = _network(recipe.model, model, finder, device, listener)
    with _threads(recipe.run.threads):
        photos = [Photo.read(file) for file in files if recipe.job != "explain"]
        if recipe.job == "visualize":
            settings = replace(settings, evidence=False, data=None)  # figures, not pixels
            job = feature_job(net, settings, recipe.units, listener, slots=slots)
        elif recipe.job == "explain":
            job = explain_job(net, settings, list_photos(files), listener)
            own = [x for x in job.orders if recipe.sheet or x.recipe.units == recipe.units]
            job = replace(job, orders=own or job.orders)
        elif recipe.job in _OF_ONE_PHOTO:
            job = _OF_ONE_PHOTO[recipe.job](net, settings, photos[0], listener)
        else:
            job = style_job(net, settings, photos, listener)
        job = replace(
            job, stem=f"{slug(path.stem)}-replay", as_sheet=recipe.sheet, inputs=[path, *files]
        )
        result = run(job, destination, listener)
    again = result.recipe.run
    if recipe.unfinished:
        listener(Note("The original was unfinished; this one ran to the end."))
    elif again and (replace(again, slots=slots) != recipe.run or again.device != "cpu"):
        listener(Note("The hardware or versions differ, so the picture is alike, not identical."))
    return result


class _Finder:
    def __init__(self, beside: Path, inputs: Sequence[PathLike]) -> None:
        self._near = [beside, Path()]
        self._given = [Path(place).expanduser() for place in inputs]

    def find_all(self, records: Sequence[FileRecord]) -> list[Path]:
        if any(record.name is None for record in records):
            raise InputError("An input was passed in memory, so there is no file to replay from.")
        found = {record: self._find(record) for record in records}
        if missing := [str(record.name) for record, path in found.items() if path is None]:
            raise InputError(
                f"Can't find {', '.join(missing)} with unchanged contents. "
                "Say where with --inputs PATH."
            )
        return [path for record in records if (path := found[record])]

    def _find(self, record: FileRecord) -> Path | None:
        matches = (p for p in self._candidates(str(record.name)) if p.is_file())
        return next((path for path in matches if sha256(path) == record.sha256), None)

    def _candidates(self, name: str) -> Iterator[Path]:
        if PureWindowsPath(name).name == name and "\0" not in name and len(name.encode()) < 256:
            yield from (folder / name for folder in self._near)
        for place in self._given:
            yield place  # a file may have been renamed
            yield from (path for path in place.rglob("*") if path.name == name)


def _network(
    record: ModelRecord,
    model: Model | None,
    finder: _Finder,
    device: str | None,
    listener: Listener,
) -> Network:
    trained = record.weights is not None and record.weights.name == record.name
    if model is None and (record.custom or not (trained or re.fullmatch(r"[\w.-]+", record.name))):
        raise InputError(
            f"This picture was made with the user's own code ({record.name}), "
            "which a recipe may not run. If you trust it, pass it with --model."
        )
    if isinstance(model, Network):
        net = as_network(model, device, listener)
    else:
        weights = labels = None
        if record.weights and not isinstance(model, nn.Module) and not (trained and model):
            (weights,) = finder.find_all([record.weights])
        if trained and weights:
            model, weights = weights, None
        if isinstance(record.labels, FileRecord):
            (labels,) = finder.find_all([record.labels])
        net = load(
            record.name if model is None else model,
            weights=weights,
            input_shape=record.input_shape,
            mean=record.mean,
            std=record.std,
            labels=IMAGENET if record.labels == IMAGENET else labels,
            device=device,
            listener=listener,
        )
    if net.record.sha256 != record.sha256:
        raise InputError(f"{net.name} does not have the layers and weights that made this picture.")
    if any(getattr(net.record, k) != getattr(record, k) for k in ("input_shape", "mean", "std")):
        raise InputError(
            f"This picture needs the model loaded with input_shape={record.input_shape}, "
            f"mean={record.mean} and std={record.std}."
        )
    return net


@contextmanager
def _threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
