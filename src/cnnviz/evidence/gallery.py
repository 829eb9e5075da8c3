"""The pictures that a network is shown, read one at a time."""

import hashlib
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from cnnviz.attribution.canvases import Fourier, Spectrum
from cnnviz.attribution.transforms import gaussian, random_streams
from cnnviz.errors import InputError
from cnnviz.files import PathLike
from cnnviz.imaging.pixels import as_input
from cnnviz.imaging.reading import pictures_under
from cnnviz.progress import Listener
from cnnviz.training.arrays import Arrays
from cnnviz.training.examples import Shape
from cnnviz.training.folders import read_input
from cnnviz.training.sources import locate_data

_NOISES = 96


@dataclass(frozen=True)
class Gallery:
    names: Sequence[str]  # relative to the data's folder
    read: Callable[[int], Tensor]  # one row, as a batch of one in 8 bits
    labels: Sequence[str] = ()
    targets: Sequence[int] = ()  # each row's label, or -1
    total: int = 0  # before thinning; 0 for noise
    digest: str = ""

    @property
    def real(self) -> bool:
        return self.total > 0

    def load(self, rows: Sequence[int]) -> Iterator[tuple[int, Tensor | InputError]]:
        """Each row with its picture in [0, 1], or with the reason why there is none."""

        def attempt(row: int) -> Tensor | InputError:
            try:
                return self.read(row) / 255
            except InputError as error:
                return error

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            yield from zip(rows, pool.map(attempt, rows), strict=True)

    def sample(self, count: int) -> Tensor:
        """About `count` pictures from all over the data."""
        loaded = [x for _, x in self.load(spread(len(self.names), count))]
        if not (pictures := [x for x in loaded if isinstance(x, Tensor)]):
            raise loaded[0]  # type: ignore[misc]
        return torch.cat(pictures)


def spread(total: int, most: int) -> list[int]:
    count = min(total, most)
    return [index * total // count for index in range(count)]


def open_gallery(
    data: PathLike | None, shape: Shape, most: int, listener: Listener, apart: Path | None = None
) -> Gallery:
    """At most `most` pictures of the data, but none under `apart`. Without data, coloured noise."""
    if data is None:
        return Gallery([f"noise {row}" for row in range(_NOISES)], lambda row: _noise(row, shape))
    found = locate_data(data, listener)
    if isinstance(found, Arrays):
        return _of_arrays(found, shape, most)
    every = pictures_under(found, frozenset([apart.resolve()] if apart else ()))
    if not every:
        raise InputError(f"{found} holds no pictures.")
    paths = [every[index] for index in spread(len(every), most)]
    names = [path.relative_to(found).as_posix() for path in paths]
    classes = [path.parent.name if path.parent != found else "" for path in paths]
    labels = sorted(set(classes) - {""})
    index = {label: number for number, label in enumerate(labels)} if len(labels) > 1 else {}
    return Gallery(
        names,
        lambda row: read_input(paths[row], shape),
        list(index),
        [index.get(label, -1) for label in classes],
        len(every),
        hashlib.sha256(ascii((names, list(map(_glance, paths)))).encode()).hexdigest(),
    )


def _glance(path: Path) -> tuple[int, int] | None:
    """Enough to tell a changed file, and the same for a copy."""
    try:
        with path.open("rb") as file:
            return path.stat().st_size, zlib.crc32(file.read(1 << 14))
    except OSError:
        return None


def _of_arrays(arrays: Arrays, shape: Shape, most: int) -> Gallery:
    split = max(arrays.splits, key=lambda name: name == "train")
    every, targets = arrays.parts[split]
    rows = spread(len(every), most)
    pictures = every[rows]
    return Gallery(
        [f"{split} {row}" for row in rows],
        lambda row: as_input(pictures[row : row + 1], shape),
        arrays.labels,
        targets[rows].tolist(),
        len(every),
        hashlib.sha256(pictures.numpy().data).hexdigest(),
    )


def _noise(row: int, shape: Shape) -> Tensor:
    white = gaussian(random_streams(0, [row]), shape, torch.device("cpu"))
    canvas = Fourier(white, Spectrum(decay=0.5 + row % 4 / 3, flat_below=2, chroma=2))
    return (canvas.render().detach() * 255).round().byte()
