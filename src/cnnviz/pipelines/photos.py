"""What dream and style share: photos as inputs, and working on them from coarse to fine."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from cnnviz.attribution.ascent import Outcome
from cnnviz.backbone.layers import Layer
from cnnviz.backbone.network import Network
from cnnviz.errors import InputError
from cnnviz.files import PathLike, existing_file, slug
from cnnviz.imaging.pixels import Size, fit_image, fit_size, resize, to_image, to_tensor
from cnnviz.imaging.reading import as_viewed, read_image
from cnnviz.pipelines.job import AsSaved, Job
from cnnviz.results.picture import Order, Picture
from cnnviz.results.recipe import Figures, FileRecord, Recipe, RunRecord
from cnnviz.settings import Settings

PhotoSource = PathLike | Image.Image | Tensor


@dataclass(frozen=True)
class Photo:
    image: Image.Image  # RGB or RGBA
    record: FileRecord
    path: Path | None = None

    @classmethod
    def read(cls, source: PhotoSource, enough: int | None = None) -> "Photo":
        if isinstance(source, Tensor):
            source = _image_of(source)
        if isinstance(source, Image.Image):
            image = as_viewed(source)
            return cls(image, FileRecord(None, hashlib.sha256(image.tobytes()).hexdigest()))
        if not isinstance(source, str | os.PathLike):
            raise InputError(f"A picture is a path, PIL image or tensor, not {type(source)}.")
        path = existing_file(source, "picture")
        return cls(read_image(path, enough), FileRecord.of(path), path)

    @property
    def stem(self) -> str:
        return (slug(self.path.stem) if self.path else "") or "picture"

    @property
    def size(self) -> Size:
        return self.image.height, self.image.width

    def fitted(self, longest: int) -> "Photo":
        return replace(self, image=fit_image(self.image, longest))

    def tensor(self, net: Network) -> Tensor:
        """Whatever colour hides under full transparency is replaced by grey."""
        image = self.image
        if image.mode == "RGBA":
            shown = image.getchannel("A").point(lambda alpha: 255 * bool(alpha))
            image = Image.composite(image, Image.new("RGBA", image.size, "grey"), shown)
        return to_tensor(image).to(net.device)

    def repainted(self, picture: Tensor) -> Image.Image:
        """`picture` with this photo's transparency."""
        image = to_image(picture[0])
        if self.image.mode == "RGBA":
            image.putalpha(self.image.getchannel("A"))
        return image


@dataclass(frozen=True)
class Made:
    image: Image.Image
    figures: Figures
    run: RunRecord
    interrupted: bool


def photo_job(
    name: Any,
    net: Network,
    settings: Settings,
    photos: Sequence[Photo],
    stem: str,
    make: Callable[[AsSaved], Made],
) -> Job:
    """A job that makes one picture from photos."""
    records = tuple(photo.record for photo in photos)
    recipe = Recipe(job=name, model=net.record, settings=asdict(settings), inputs=records)

    def pictures(orders: Sequence[Order], as_saved: AsSaved) -> Iterator[Picture]:
        made = make(as_saved)
        figures = made.figures | {"width": made.image.width, "height": made.image.height}
        done = replace(recipe, unfinished=made.interrupted, run=made.run, figures=figures)
        yield Picture(made.image, done, stem)

    inputs = [photo.path for photo in photos if photo.path]
    return Job(stem, f"{net.name}: {name}", [Order(recipe, stem)], pictures, inputs)


def _image_of(tensor: Tensor) -> Image.Image:
    picture = tensor[0] if tensor.ndim == 4 and len(tensor) == 1 else tensor
    shaped = picture.ndim == 3 and len(picture) in (1, 3) and picture.numel()
    if not (shaped and picture.is_floating_point() and 0 <= picture.min() <= picture.max() <= 1):
        raise InputError("A picture's tensor is (3, H, W) or (1, 3, H, W), of floats in [0, 1].")
    return to_image(picture)


def require_photo_model(net: Network) -> None:
    if net.channels not in (1, 3):
        raise InputError(f"{net.name} takes {net.channels} channels, and a photo has 1 or 3.")


def pyramid(size: Size, ratio: float, count: int) -> list[Size]:
    """`count` sizes that grow by `ratio` up to `size`."""
    return [fit_size(size, round(max(size) / ratio**level)) for level in reversed(range(count))]


def large_enough(net: Network, layers: Sequence[Layer], size: Size) -> bool:
    return min(size) >= max(net.input_size) or (min(size) >= 8 and net.reaches(layers, size))


def coarse_to_fine(
    photo: Tensor, sizes: Sequence[Size], improve: Callable[[Tensor, Tensor], Outcome]
) -> Outcome:
    """Call `improve(start, photo)` at each size, the last of which is the photo's own.

    Only the change is enlarged from one size to the next, so the photo's fine detail survives.
    """
    change, steps, interrupted = photo.new_zeros(1, 3, 1, 1), 0, False
    for size in sizes:
        scaled = resize(photo, size)
        outcome = improve(_plus(scaled, change), scaled)
        change, steps = outcome.pictures - scaled, steps + outcome.steps
        if interrupted := outcome.interrupted:
            break
    return Outcome(_plus(photo, change), steps, interrupted)


def _plus(photo: Tensor, change: Tensor) -> Tensor:
    return (photo + F.interpolate(change, photo.shape[2:], mode="bicubic")).clamp(0, 1)
