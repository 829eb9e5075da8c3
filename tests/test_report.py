import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
import torch
from PIL import Image

import cnnviz
import models
from cnnviz.evidence.census import KEPT, take_census
from cnnviz.evidence.gallery import open_gallery
from cnnviz.evidence.wiring import gate_after, layers_before
from cnnviz.progress import ignore
from cnnviz.training.ranks import Ranks
from datasets import write_idx

MODEL = f"{models.__file__}:Planted"
HOSTILE = '<img src=x onerror="alert(1)">&'


@pytest.fixture
def planted():
    """40 noisy pictures in data/. Returns where the X lies in the twelve that have one."""
    random, places = np.random.default_rng(0), {}
    for number in range(40):
        picture = random.integers(0, 90, (24, 24), np.uint8)
        name = f"{HOSTILE if number < 12 else 'plain'}/{number}.png"
        if number < 12:
            top, left = map(int, random.integers(0, 20, 2))
            picture[top : top + 5, left : left + 5] = 255 * models.Planted.X.numpy()
            places[name] = [top, left, top + 5, left + 5]
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(Path("data", name))
    Path("data/plain/cut.png").write_bytes(b"\x89PNG")
    return places


def contents(folder):
    return {x.relative_to(folder): x.read_bytes() for x in Path(folder).rglob("*") if x.is_file()}


def test_the_report_finds_what_was_planted(cli, planted):
    made = cli("report", "--model", MODEL, "--data", "data", "-o", "site", "--json")
    first = made["health"][0]
    assert (first["layer"], first["dead"], first["silent"]) == ("conv1", [1], [])
    assert [pair["units"] for pair in first["duplicates"]] == [[2, 3]]
    units = {(x["layer"], x["unit"]): x for x in made["results"]}
    detector = units["conv1", 0]
    assert [x["box"] for x in detector["most"]] == [planted[x["source"]] for x in detector["most"]]
    assert detector["favours"][0]["label"] == HOSTILE and detector["data_peak"] == pytest.approx(4)
    assert detector["agreement"] > 0.9 and 0.5 < detector["over_data"] <= 1
    assert units["conv2", 0]["feeders"][0]["unit"] == 0 and "1 picture(s)" in made["left_out"][-1]
    strip = Image.open(Path(detector["path"]).with_name(detector["strip"]))
    assert np.array_equal(np.array(strip)[:5, :5], 255 * models.Planted.X)
    for page in Path("site").rglob("*.html"):
        text = page.read_text()
        assert "<img src=x" not in text and "http" not in text and str(Path.cwd()) not in text
        for target in re.findall(r'(?:href|src)="(?!data:)([^"]+)"', text):
            assert (page.parent / unquote(target)).is_file(), (page, target)


def test_without_data_it_still_finds_the_faults():
    first = cnnviz.make_report(models.Planted(), layer="conv1").layers[0]
    assert first["dead"] == [1] and (2, 3) in [pair["units"] for pair in first["duplicates"]]
    assert "most" not in first["units"][0] and first["units"][0]["agreement"] > 0.9


def test_the_census_is_that_of_all_activations_at_once(small):
    gallery, layer = (
        open_gallery(write_idx("data", 70), (3, 32, 32), 99, ignore),
        small.layers["conv2"],
    )
    (census,) = take_census(small, [layer], gallery, Ranks(small.device), ignore)
    maps = (
        small.activations(gallery.sample(70).to(small.device), [layer])[layer.name].flatten(2).cpu()
    )
    peaks = maps.amax(2)
    torch.testing.assert_close(census.most[..., 0].float(), peaks.topk(KEPT, 0).values.T)
    torch.testing.assert_close(census.lowest.float(), maps.amin((0, 2)))
    torch.testing.assert_close(census.mean.float(), maps.mean((0, 2)))
    assert census.histogram.sum(1).tolist() == [70 * 256] * 12
    scores = (peaks - peaks.mean(0)) / peaks.std(0, correction=0)
    torch.testing.assert_close(census.favour[:, 1], scores[1::3].mean(0), atol=1e-3, rtol=0)
    correlations = maps.transpose(0, 1).flatten(1).corrcoef().fill_diagonal_(0)
    torch.testing.assert_close(census.twin[:, 1].float(), correlations.amax(1), atol=1e-4, rtol=0)


def test_wiring_follows_the_model(pretrained):
    net = pretrained("resnet18")
    before = {"layer3": "layer2", "layer2.0.downsample.0": "layer1", "output": "avgpool"}
    for name, expected in before.items():
        assert layers_before(net, net.layers[name])[0].name == expected
    assert layers_before(net, net.layers["conv1"]) == []
    assert gate_after(net, net.layers["layer1.0.conv2"]) is None  # the shortcut joins first
    layers = [net.layers["conv1"], net.layers["relu"]]
    raw, fired = (x[0, :, 9, 9].cpu() for x in net.activations(net.test_picture(), layers).values())
    assert gate_after(net, layers[0]).opens(raw).equal(fired > 0)


def test_evidence_is_the_same_from_filter_and_tells_noise_from_form(cli, planted):
    words = ("--model", MODEL, "--layer", "conv1", "--data", "data", "--json")
    alone = cli("neuron", *words, "--evidence")["results"][0]
    reported = cli("report", *words)["results"][0]
    for key in ("over_data", "warped", "blurred", "agreement", "likeness"):
        assert alone[key] == pytest.approx(reported[key])
    natural, bare = (
        cnnviz.visualize("lenet", classes=8, prior=prior, evidence=True).figures[0]
        for prior in ("natural", "none")
    )
    assert natural["agreement"] > 0.8 and natural["warped"] > bare["warped"]
    assert natural["blurred"] > bare["blurred"]


def test_a_killed_report_resumes_and_matches(cli, planted):
    words = ["report", "--model", MODEL, "--data", "data", "-o"]
    cli(*words, "whole")
    command = [sys.executable, "-m", "cnnviz_cli", *words, "cut"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("Layer: conv2"))
        process.kill()
    finished = {path: path.stat().st_mtime_ns for path in Path("cut").glob("layers/*/*.json")}
    assert cli(*words, "cut", "--json")["skipped"] == len(finished) >= 5
    assert all(path.stat().st_mtime_ns == time for path, time in finished.items())
    assert contents("cut") == contents("whole")


def test_two_processes_make_the_same_site(cli, planted, torchrun):
    words = ["report", "--model", MODEL, "--data", "data", "--device", "cpu", "--json", "-o"]
    one, two = cli(*words, "one"), json.loads(torchrun(*words, "two"))
    assert contents("one").keys() == contents("two").keys()
    for alone, shared in zip(one["results"], two["results"], strict=True):
        assert [x["box"] for x in alone["most"]] == [x["box"] for x in shared["most"]]
        for key in ("activation", "data_peak", "dead"):
            assert alone[key] == pytest.approx(shared[key], rel=0.02, abs=1e-3)


def test_a_folder_with_other_contents_is_safe(cli, planted):
    words = ["report", "--model", MODEL, "--layer", "conv1", "--steps", 4, "-o"]
    assert "other files" in cli(*words, "data", status=2).stderr
    for _ in range(2):  # its own pictures are not data
        cli(*words, "data/site", "--data", "data")
    Path("data/site/notes.txt").write_text("mine")
    assert "--overwrite" in cli(*words, "data/site", status=2).stderr
    cli(*words, "data/site", "--overwrite")
    assert Path("data/site/notes.txt").exists() and not list(Path("data").rglob("*-patches.*"))


def test_a_report_of_format_1_resumes():
    shutil.copytree(Path(__file__).parent / "format-1/report", "site")
    assert cnnviz.make_report("lenet", layer="conv1", units="0-1", output="site").skipped == 1


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_grid_sorts_and_filters_in_a_browser(planted, tmp_path):
    layer = cnnviz.make_report(models.Planted(), "data", layer="conv1", output="site").layers[0]
    flags = "--headless --no-sandbox --disable-gpu --disable-background-networking --dump-dom"

    def cards(choice):
        page = f"{(tmp_path / 'site' / layer['place'] / 'index.html').as_uri()}#{choice}"
        command = ["chromium", *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", page]
        text = subprocess.run(command, capture_output=True, text=True, timeout=60).stdout
        return list(map(int, re.findall(r'data-unit="(\d+)"', text)))

    by_activation = sorted(layer["units"], key=lambda x: -x["activation"])
    assert cards("sort=activation") == [x["unit"] for x in by_activation]
    assert cards("filter=duplicate&reverse=on") == [3, 2]
