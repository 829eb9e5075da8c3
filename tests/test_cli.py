import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

import models
from cnnviz.imaging.pixels import to_tensor


@pytest.mark.parametrize(
    ("command", "size"),
    [
        ("filter --layer conv3 --units 5 --size 48", (48, 48)),
        ("neuron --layer fc1 --units 2 --size 64", (64, 64)),
        ("neuron --layer conv3_1 --units 2", (24, 24)),
        ("class goldfish --model resnet50 --size 64", (64, 64)),
        ("dream CAT --size 96", (96, 64)),
        ("style CAT MOSAIC --size 200", (200, 133)),
    ],
)
def test_each_command_runs_on_real_weights_and_replays(cli, cat, mosaic, command, size):
    words = [{"CAT": cat, "MOSAIC": mosaic}.get(word, word) for word in command.split()]
    (made,) = cli(*words, "--steps", 6, "--json")["results"]
    (again,) = cli("replay", made["path"], "--inputs", cat.parent, "--json")["results"]
    first, second = Image.open(made.pop("path")), Image.open(again.pop("path"))
    assert first.size == size
    assert first.convert("L").entropy() > 3
    assert first.tobytes() == second.tobytes()
    assert made == again
    assert not made.get("dead")


def test_a_class_picture_convinces_another_model(cli, pretrained):
    cli("class", "flamingo", "--model", "resnet50", "-o", "a.png")
    judge = pretrained("vgg16")
    assert judge.module(judge.normalize(to_tensor(Image.open("a.png")))).argmax() == 130


def test_json_is_alone_on_stdout_and_in_the_order_asked(cli):
    chatty = f"{models.__file__}:Chatty"
    report = cli("filter", "--model", chatty, "--units", "7,2", "--steps", 2, "-o", "out", "--json")
    assert [result["unit"] for result in report["results"]] == [7, 2]
    assert all(Path(result["path"]).is_file() for result in report["results"])


def test_models_and_layers(cli, pretrained):
    pretrained("vgg16")
    assert {m["name"]: m["cached"] for m in cli("models", "--json")["results"]}["vgg16"]
    layers = {layer["layer"]: layer for layer in cli("layers", "--json")["results"]}
    assert layers["features.10"] == {
        "layer": "features.10",
        "aliases": ["conv3_1", "conv5"],
        "kind": "Conv2d",
        "shape": [256, 56, 56],
        "units": 256,
        "parameters": 128 * 256 * 9 + 256,
        "receptive_field": [24, 24],
    }


def test_labels_stay_text(cli, own_model):
    Path("l.txt").write_text("[bold]a[/x]\n../../b\n\x1b[2Jc\nd\n")
    result = cli("class", "--model", own_model, "--labels", "l.txt", "--steps", 1, "-o", "out")
    assert "[bold]a[/x]" in result.stdout
    assert "\x1b" not in result.stdout
    assert len(list(Path("out").iterdir())) == 5


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("filter --layer conv22", "conv2"),
        ("filter --units 12", "0-11"),
        ("filter --steps 0", "steps"),
        ("filter --l1 nan", "l1"),
        ("filter --mean a", "--mean"),
        ("filter --std 0", "std"),
        ("filter --device abacus", "abacus"),
        ("filter -o a.docx", ".docx"),
        ("filter -o file/a.png", "file/a.png"),
        ("filter -o file", "file"),
        ("class goldfish", "--labels"),
        ("dream absent.jpg", "absent.jpg"),
        ("dream file", "not a picture"),
        ("style file absent.jpg", "absent.jpg"),
        ("replay file", "not a picture"),
    ],
)
def test_bad_input_is_refused_before_any_work(cli, own_model, monkeypatch, command, cause):
    monkeypatch.setattr("cnnviz.backbone.runner.Runner.__call__", None)
    Path("file").touch()
    result = cli(*command.split(), "--model", own_model, status=2)
    assert cause in result.stderr.splitlines()[-1]
    assert [path.name for path in Path().iterdir()] == ["file"]


def test_ctrl_c_saves_and_exits_with_130(cli, own_model, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("cnnviz.progress.Meter.advance", interrupt)
    report = cli("filter", "--model", own_model, "--json", status=130)
    assert report["unfinished"]
    assert Path(report["path"]).is_file()


@pytest.mark.parametrize("arguments", [["--help"], ["style", "--help"], ["models"]])
def test_help_and_models_import_no_torch(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "cnnviz_cli", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert "torch" not in imported


def test_a_resnet_skips_the_model_zoos_and_they_still_load_later():
    script = """
import sys
from cnnviz_cli.options import ModelOptions
assert ModelOptions("resnet18").load(print).labels.name(1) == "goldfish"
assert "torch._dynamo" not in sys.modules
import timm, torchvision
assert torchvision.models.alexnet and torchvision.ops.nms and timm.is_model("resnet18")
"""
    subprocess.run([sys.executable, "-c", script], check=True)
