"""Encoding pictures with a text stored inside them."""

import io
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin
from torch import Tensor

from cnnviz.imaging.pixels import flatten
from cnnviz.imaging.reading import opened

SUFFIXES = {
    ".png": "PNG",
    ".jpg": "JPEG",
    ".jpeg": "JPEG",
    ".webp": "WEBP",
    ".tif": "TIFF",
    ".tiff": "TIFF",
}
_OPTIONS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 95, "subsampling": 0},
    "WEBP": {"lossless": True, "exact": True},
    "TIFF": {},
}
ARRAY = ".npy"
_PNG_KEY = "cnnviz"


def encode(image: Image.Image, file_format: str, text: str = "") -> bytes:
    """The file's bytes, with the ASCII `text` as its only metadata."""
    buffer = io.BytesIO()
    if file_format == "PNG":
        chunks = PngImagePlugin.PngInfo()
        if text:
            chunks.add_text(_PNG_KEY, text)
        # On photos, searching for matches takes several times as long and saves a few percent.
        image.save(buffer, "PNG", pnginfo=chunks, compress_level=1, compress_type=zlib.Z_RLE)
    else:
        exif = Image.Exif()
        exif[ExifTags.Base.ImageDescription] = text
        image = flatten(image) if file_format == "JPEG" else image
        image.save(buffer, file_format, exif=exif, **_OPTIONS[file_format])
    return buffer.getvalue()


def encode_array(values: Tensor) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, values.contiguous().numpy())
    return buffer.getvalue()


def encode_gif(frames: Iterable[Image.Image], milliseconds: int = 700) -> bytes:
    """A loop that rests on its last frame."""
    first, *others = (frame.quantize(128, Image.Quantize.FASTOCTREE) for frame in frames)
    buffer, durations = io.BytesIO(), [milliseconds] * len(others) + [4 * milliseconds]
    first.save(buffer, "GIF", save_all=True, append_images=others, duration=durations, loop=0)
    return buffer.getvalue()


def as_saved(image: Image.Image, file_format: str) -> Image.Image:
    """The pixels that a reader of the file will get."""
    return Image.open(io.BytesIO(encode(image, "JPEG"))) if file_format == "JPEG" else image


def stored_text(path: Path) -> str | None:
    with opened(path) as image:
        if image.format == "PNG":
            return image.info.get(_PNG_KEY)
        return image.getexif().get(ExifTags.Base.ImageDescription)
