"""Users' pictures as a classifier's input, read one batch at a time."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from cnnviz.backbone.network import Network
from cnnviz.errors import InputError
from cnnviz.files import existing_file
from cnnviz.imaging.pixels import border, image_as_input
from cnnviz.imaging.reading import pictures_under
from cnnviz.pipelines.photos import Photo, PhotoSource
from cnnviz.progress import Listener, Note
from cnnviz.units import as_list

PhotoSources = PhotoSource | Sequence[PhotoSource]


@dataclass(frozen=True)
class Listed:
    source: PhotoSource
    named: bool  # by the user, where the others were found in a folder


@dataclass(frozen=True)
class Input:
    photo: Photo
    pixels: Tensor  # (1, *input_shape) in [0, 1], on the model's device


def list_photos(sources: PhotoSources) -> list[Listed]:
    """Folders become their pictures, and a batch its tensors."""
    batch = isinstance(sources, Tensor) and sources.ndim == 4
    listed = []
    for source in list(sources) if batch else as_list(sources):  # type: ignore[arg-type]
        if not isinstance(source, str | os.PathLike):
            listed.append(Listed(source, named=True))
        elif not (folder := Path(source).expanduser()).is_dir():
            listed.append(Listed(existing_file(source, "picture"), named=True))
        elif found := pictures_under(folder):
            listed += [Listed(path, named=False) for path in found]
        else:
            raise InputError(f"{folder} holds no pictures.")
    if not listed:
        raise InputError("Give at least one picture.")
    return listed


def input_batches(
    photos: Sequence[Listed], net: Network, size: int, listener: Listener
) -> Iterator[list[Input]]:
    """A bad file in a folder is named and left out. One that the user named is an error."""
    batch: list[Input] = []
    unreadable = 0
    for listed in photos:
        try:
            photo = Photo.read(listed.source, enough=2 * max(net.input_size))
        except InputError as error:
            unreadable += 1
            if listed.named or unreadable == len(photos):
                raise
            listener(Note(f"Left out: {error}"))
            continue
        batch.append(Input(photo, _pixels(photo, net, listener)))
        if len(batch) == size:
            yield batch
            batch = []
    if batch:
        yield batch


def _pixels(photo: Photo, net: Network, listener: Listener) -> Tensor:
    pixels = image_as_input(photo.image, net.record.input_shape) / 255
    if net.appearance and (paper := border(pixels).median()) > 0.5:
        # People draw dark on light, and a model trained on black would only guess.
        listener(Note(f"Inverting {photo.path or 'the picture'}: the model knows light on black."))
        ink = (paper - pixels).relu()
        pixels = ink / ink.max().clamp_min(0.25)
    return pixels.to(net.device)
