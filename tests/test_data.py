import gzip
import hashlib
import pickle
import random
import shutil
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image

from cnnviz import InputError, RunError
from cnnviz.progress import ignore
from cnnviz.training import augment, folders
from cnnviz.training.arrays import read_idx
from cnnviz.training.sources import find_data
from datasets import NAMES, bars, idx, write_folders, write_idx


def read(data, shape=None, listener=ignore):
    source = find_data(data, listener)
    return source.read(shape or source.usual_shape(32), source.splits, listener)


def pixels(examples):
    batches = examples.batches(torch.arange(len(examples)).split(7), torch.device("cpu"))
    return (torch.cat([x for x, _ in batches]) * 255).round().byte()


@pytest.mark.parametrize("where", ["data", "data/MNIST/raw"])
@pytest.mark.parametrize("zipped", [False, True])
def test_idx_files_give_their_pictures(where, zipped):
    write_idx(where, zipped=zipped)
    test = read("data").parts["test"]
    pictures, labels = bars(60, seed=1)
    assert np.array_equal(pixels(test)[:, 0], pictures) and np.array_equal(test.targets, labels)


def test_damaged_idx_files_are_refused_or_read_whole():
    whole, draw, path = idx(bars(4)[0]), random.Random(0), Path("file")
    for _ in range(200):
        data = bytearray(draw.choice([whole, gzip.compress(whole)]))
        data[draw.randrange(20)] = draw.randrange(256)
        path.write_bytes(data[: draw.choice([None, draw.randrange(len(data))])])
        try:
            assert read_idx(path).numel() == 4 * 16 * 16
        except InputError as error:
            assert "file" in str(error)


def test_idx_folders_that_make_no_sense():
    folder = write_idx("data")
    (folder / "t10k-labels-idx1-ubyte").write_bytes(idx(np.zeros(5, np.uint8)))
    with pytest.raises(InputError, match="N pictures and N labels"):
        read(folder)
    (folder / "t10k-labels-idx1-ubyte").unlink()
    with pytest.raises(InputError, match="no file of labels"):
        read(folder)
    write_idx("both/MNIST/raw"), write_idx("both/FashionMNIST/raw")
    with pytest.raises(InputError, match="several"):
        read("both")


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{site.server_port}/"
        site.shutdown()


def md5(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


@pytest.mark.parametrize(
    ("name", "kind", "label"),
    [("mnist", "MNIST", "1"), ("fashion-mnist", "FashionMNIST", "Trouser")],
)
def test_named_data_downloads_once(server, monkeypatch, name, kind, label):
    kind = getattr(torchvision.datasets, kind)
    monkeypatch.setattr(kind, "mirrors", [server])
    with pytest.raises(RunError, match="--data"):
        read(name)
    files = write_idx("site", zipped=True).iterdir()
    monkeypatch.setattr(kind, "resources", [(path.name, md5(path)) for path in files])
    assert read(name).labels[1] == label
    shutil.rmtree("site")
    assert np.array_equal(pixels(read(name).parts["train"])[:, 0], bars(300)[0])


def test_cifar_downloads(server, monkeypatch):
    kind, folder = torchvision.datasets.CIFAR10, Path("cifar-10-batches-py")
    pictures = np.random.default_rng(0).integers(0, 256, (4, 3, 32, 32), np.uint8)
    folder.mkdir(), Path("site").mkdir()
    batch, meta, archive = folder / "batch", folder / "meta", Path("site", kind.filename)
    batch.write_bytes(pickle.dumps({"data": pictures.reshape(4, -1), "labels": [0, 1, 0, 1]}))
    meta.write_bytes(pickle.dumps({"label_names": ["cat", "ship"]}))
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(folder)
    listed = [["batch", md5(batch)]]
    about = kind.meta | {"filename": "meta", "md5": md5(meta)}
    changes = {"url": server + kind.filename, "tgz_md5": md5(archive), "meta": about}
    for key, value in (changes | {"train_list": listed, "test_list": listed}).items():
        monkeypatch.setattr(kind, key, value)
    data = read("cifar10")
    assert data.labels == ["cat", "ship"] and np.array_equal(pixels(data.parts["test"]), pictures)


def test_class_folders_as_people_keep_them():
    root = write_folders("archive/data", 9)
    photo = Image.new("RGB", (90, 40), "red")
    for name in ("across/A.JPG", "down/deep/b.WebP", ".cache/c.png", "__MACOSX/d.png", "loose.png"):
        (root / name).parent.mkdir(exist_ok=True)
        photo.save(root / name)
    photo.save(root / "down/no suffix", "PNG")
    for name in ("across/.DS_Store", "across/._0.png", "down/notes.txt", "down/Thumbs.db"):
        (root / name).write_text("junk")
    (root / "empty").mkdir()
    (root / "slanted/cut.jpg").write_bytes((root / "across/A.JPG").read_bytes()[:-60])
    (root / "slanted/loop").symlink_to("..")
    notes = []
    data = read("archive", listener=notes.append)
    assert data.labels == list(NAMES) and data.parts["train"].targets.bincount().tolist() == [
        4,
        5,
        3,
    ]
    assert data.unreadable == [str(root / "slanted/cut.jpg")]
    assert "cut.jpg" in str(notes) and "1 of 13" in str(notes)
    assert pixels(data.parts["train"]).shape[1:] == (3, 16, 16)


def test_splits_are_told_from_classes():
    write_folders("split/Train"), write_folders("split/valid", 2)
    data = read("split")
    assert {name: len(part) for name, part in data.parts.items()} == {"train": 60, "val": 2}
    assert read(write_folders("vehicles", names=("car", "test", "train"))).labels[2] == "train"
    assert read(write_folders("numbers", names=("10", "2", "1"))).labels == ["1", "2", "10"]


def test_a_folder_too_large_for_memory_streams_the_same_pixels(monkeypatch):
    held = read(write_folders("data")).parts["train"]
    monkeypatch.setattr(folders, "MOST_IN_MEMORY", 1000)
    streamed = read("data").parts["train"]
    assert streamed.streamed and not held.streamed and pixels(streamed).equal(pixels(held))


def test_copies_of_a_picture_stay_on_one_side_of_a_split():
    shutil.copytree(write_folders("data") / "down", "data/down/copies")
    rest, held = read("data").parts["train"].hold_out(0.1, 100)
    assert held.targets.bincount().tolist() == [2, 4, 2] and len(rest) == 72
    assert not torch.isin(held.keys, rest.keys).any()


def test_augmentation_suits_the_data():
    strokes, photos = torch.tensor(bars(9)[0])[:, None] / 255, torch.rand(9, 3, 16, 16)
    assert augment.suitable(strokes, NAMES) == augment.suitable(1 - strokes, NAMES) == "warp"
    assert augment.suitable(photos, ["cat", "dog"]) == "mirror"
    assert augment.suitable(photos, ["1", "2"]) == augment.suitable(photos[:, :1], NAMES) == "shift"
    draws = torch.tensor([0, 0, 0, 0, -1.0]).expand(9, -1)
    assert augment.augment(photos, "mirror", draws).equal(photos.flip(3))
    torch.testing.assert_close(augment.augment(photos, "warp", draws), photos)


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("TrainSet", "TestSet"),
        ("train2017", "test2017"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("train_test_split/train", "train_test_split/test"),
    ],
)
def test_splits_as_archives_name_them(train, test):
    write_folders(f"data/{train}", 9, names=("0", "1", "2"))
    write_folders(f"data/{test}", 3, names=("00", "01", "02"))
    data = read("data")
    assert data.labels == ["0", "1", "2"] and list(map(len, data.parts.values())) in (
        [9, 3],
        [3, 9],
    )


def test_layouts_that_could_mislead_are_refused():
    with pytest.raises(InputError, match="no class folders"):
        read(write_folders("flat", names=("train", "test", "val")))
    with pytest.raises(InputError, match="may be a split"):
        read(write_folders("vehicles", names=("bus", "train/steam", "train/diesel")))
