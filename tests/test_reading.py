"""Pictures read as a viewer shows them."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cnnviz import InputError
from cnnviz.imaging.pixels import fit_size
from cnnviz.imaging.reading import read_image


def pixels(path):
    return np.array(read_image(path)).astype(int)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "avif", "tif", "heic", "bmp", "gif"])
def test_each_format(suffix):
    Image.new("RGB", (40, 24), (200, 60, 30)).save(f"a.{suffix}")
    Path(f"a.{suffix}").rename("mislabelled.JPG")
    assert pixels("mislabelled.JPG").shape == (24, 40, 3)
    assert np.abs(pixels("mislabelled.JPG") - (200, 60, 30)).max() <= 4


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_orientation_is_applied_once(suffix):
    image, exif = Image.new("RGB", (64, 32)), Image.Exif()
    image.paste("white", (0, 0, 32, 32))
    exif[0x0112] = 6
    image.save(f"a.{suffix}", exif=exif)
    found = pixels(f"a.{suffix}")
    assert found.shape == (64, 32, 3)
    assert found[:28].min() > 240
    assert found[36:].max() < 15


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_sixteen_bits_are_scaled(suffix):
    Image.fromarray(np.array([[0, 257, 128 * 257, 65535]], np.uint16)).save(f"a.{suffix}")
    assert pixels(f"a.{suffix}")[0, :, 0].tolist() == [0, 1, 128, 255]


def test_damaged_files_are_refused(cat):
    postscript = io.BytesIO()
    Image.new("RGB", (4, 4)).save(postscript, "EPS")
    for data in (b"", b"text", cat.read_bytes()[:5000], postscript.getvalue()):
        Path("a.jpg").write_bytes(data)
        with pytest.raises(InputError, match=r"a\.jpg"):
            read_image("a.jpg")


def test_too_many_pixels_are_refused():
    Image.new("1", (16_000, 16_000)).save("a.png")
    with pytest.raises(InputError, match="pixels"):
        read_image("a.png")


def test_the_other_side_rounds_to_nearest():
    assert fit_size((300, 451), 512) == (341, 512)
    assert fit_size((1000, 3), 100) == (100, 1)


def test_every_shared_file_reads(formats):
    files = [path for path in formats.rglob("*.*") if "LICENSE" not in path.name]
    assert len(files) > 50
    assert {read_image(path).mode for path in files} == {"RGB", "RGBA"}


def test_all_orientations_show_one_scene(formats):
    upright, *others = map(pixels, sorted((formats / "exif-orientation").glob("*.jpg")))
    assert len(others) == 7
    assert all(np.abs(other - upright).mean() < 5 for other in others)


def test_interlaced_twins_agree(formats):
    twins = [(path, Path(str(path).replace("basi", "basn"))) for path in formats.rglob("basi*")]
    twins = [pair for pair in twins if pair[1].exists()]
    assert len(twins) > 10
    assert all(np.array_equal(pixels(first), pixels(second)) for first, second in twins)


@pytest.mark.parametrize("name", ["tbbn0g04", "tbwn0g16", "tbrn2c08", "tbbn3p08", "tp1n3p08"])
def test_a_transparent_colour_is_transparent(formats, name):
    alpha = pixels(formats / f"pngsuite/{name}.png")[..., 3]
    assert (alpha[0, 0], alpha[16, 16]) == (0, 255)


def test_adobe_rgb_becomes_srgb(formats):
    path = formats / "icc/rocket_adobergb.jpg"
    linear = (np.array(Image.open(path)) / 255) ** (563 / 256)
    to_srgb = np.array([[1.39835, -0.39835, 0], [0, 1, 0], [0, -0.04293, 1.04293]])
    linear = (linear @ to_srgb.T).clip(0, 1)
    expected = np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    assert np.abs(pixels(path) - 255 * expected).mean() < 0.6
