"""Tiny data sets that any network can learn: each class is a bar in a direction of its own."""

import gzip
import struct
from pathlib import Path

import numpy as np
from PIL import Image

NAMES = ("across", "down", "slanted")


def bars(count, seed=0, side=16):
    random = np.random.default_rng(seed)
    labels = (np.arange(count) % 3).astype(np.uint8)
    pictures = random.integers(0, 10, (count, side, side), np.uint8)
    span = np.arange(3, side - 3)
    for picture, label in zip(pictures, labels, strict=True):
        middle = side // 2 + random.integers(-2, 3)
        picture[((middle, span), (span, middle), (span, span + middle - side // 2))[label]] = 255
    return pictures, labels


def idx(array):
    return (
        struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape) + array.tobytes()
    )


def write_idx(folder, train=300, test=60, zipped=False, test_seed=1):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for prefix, arrays in (("train", bars(train)), ("t10k", bars(test, test_seed))):
        for name, array in zip(("images-idx3", "labels-idx1"), arrays, strict=True):
            path = folder / f"{prefix}-{name}-ubyte{'.gz' * zipped}"
            path.write_bytes(gzip.compress(idx(array)) if zipped else idx(array))
    return folder


def write_folders(folder, count=60, seed=0, names=NAMES):
    for number, (picture, label) in enumerate(zip(*bars(count, seed), strict=True)):
        path = Path(folder, names[label], f"{number}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(path)
    return Path(folder)
