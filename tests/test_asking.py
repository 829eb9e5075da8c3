"""Negatives, sums, facets, interpolation, phase, inversion, accentuation and tracking."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import cnnviz
import models
from cnnviz.attribution.canvases import Phase, radial_amplitudes
from cnnviz.imaging.pixels import resize, to_tensor
from cnnviz.units import parse_sum
from datasets import write_idx


@pytest.mark.parametrize(
    ("asked", "weights"),
    [
        ({"units": 1, "negative": True}, [0, -1, 0]),
        ({"mix": "0 + 1 - 0.5*2"}, [1, 1, -0.5]),
        ({"direction": [0, 3, -4]}, [0, 0.6, -0.8]),
    ],
)
def test_a_linear_model_gives_the_sign_of_its_weights(asked, weights):
    module = models.Linear()
    result = cnnviz.visualize(module, "fc", prior="none", **asked)
    slope = torch.tensor(weights, dtype=torch.float32) @ module.fc.weight.detach()
    assert result.tensor.flatten().round().equal((slope > 0).float())
    value = module(result.tensor)[0].detach() @ torch.tensor(weights, dtype=torch.float32)
    sign = -1 if "negative" in asked else 1
    assert result.figures[0]["activation"] == pytest.approx(sign * float(value), rel=1e-4)


@pytest.mark.parametrize("text", ["", "3+", "3 7", "x", "2*", "3**7", "99", "1e9*3"])
def test_bad_sums_are_refused(text):
    with pytest.raises(cnnviz.InputError):
        parse_sum(text, 10, "layer")


def test_an_interpolation_moves_from_one_unit_to_the_other():
    module = models.Edges()
    pictures = cnnviz.visualize(module, "relu", [0, 1], interpolate=3).tensor
    vertical, horizontal = module(pictures).detach().T[:2]
    assert vertical[0] > vertical[1] > vertical[2] and horizontal[0] < horizontal[1] < horizontal[2]


def test_facets_differ_more_than_seeds_do(pretrained):
    net = pretrained("resnet18")
    layer, options = net.layers["layer2"], {"layer": "layer3", "units": 7, "size": 64}
    facets = cnnviz.visualize(net, diversity=3, **options)
    seeds = torch.cat([cnnviz.visualize(net, seed=seed, **options).tensor for seed in range(3)])
    apart = [
        net.activations(x.to(net.device), [layer])["layer2"].mean((2, 3)).corrcoef().mean()
        for x in (facets.tensor, seeds)
    ]
    assert apart[0] < apart[1] and [x["facet"] for x in facets.figures] == [0, 1, 2]


def test_phase_keeps_the_datas_spectrum():
    noise = torch.randn(4, 1, 64, 64)
    amplitudes = radial_amplitudes(resize(resize(noise, (16, 16)), (64, 64)) + 0.02 * noise)
    drawn = radial_amplitudes(Phase(noise, amplitudes).render().detach().logit())
    ratios = torch.tensor(drawn[2:-1]) / torch.tensor(amplitudes[2:-1])
    assert ratios.max() < 1.6 * ratios.min() and max(amplitudes) > 20 * min(amplitudes)


def test_the_importance_mask_lies_where_the_unit_looks():
    module = models.Linear()
    module.fc.weight.data.view(3, 3, 12, 12)[..., 4:] = 0
    mask = np.array(cnnviz.visualize(module, classes=0, prior="phase").image.getchannel("A"))
    assert mask[:, :3].mean() > 200 and mask[:, 9:].max() < 10


def test_an_early_layer_keeps_the_photo_and_a_late_one_less(pretrained, cat):
    early, late = (
        cnnviz.invert(cat, pretrained("vgg16"), x, size=64) for x in ("conv1_2", "relu5_1")
    )
    photo = resize(to_tensor(Image.open(cat)), early.tensor.shape[2:])
    distances = [(x.tensor - photo).abs().mean() for x in (early, late)]
    assert (
        distances[0] < 0.04 and distances[1] > 2 * distances[0] and late.figures[0]["error"] < 0.5
    )


def test_accentuation_raises_the_class_and_keeps_the_photo(pretrained, cat):
    result = cnnviz.accentuate(cat, pretrained("resnet18"), label="tiger", size=160)
    photo = resize(to_tensor(Image.open(cat)), result.tensor.shape[2:])
    assert result.figures[0]["activation"] > result.figures[0]["photo_activation"] + 5
    assert torch.stack([photo.flatten(), result.tensor.flatten()]).corrcoef()[0, 1] > 0.7


@pytest.mark.parametrize(
    "words",
    [
        "filter --layer conv2 --units 3 --negative",
        "filter --layer conv1 --mix 3+7",
        "neuron --layer conv1 --direction d.txt",
        "neuron --layer fc1 --units 2,5 --diversity 3",
        "class 1 7 --interpolate 3",
        "class 3 --prior phase --data data",
        "class 3 4 --evidence --data data",
        "invert CAT --layer conv2",
        "accentuate CAT --class 3",
        "explain CAT --class 3 --class 4 --method gradcam,smoothgrad",
    ],
)
def test_each_picture_replays(cli, cat, words):
    write_idx("data")
    Path("d.txt").write_text("\n".join(map(str, range(16))))
    words = [cat if word == "CAT" else word for word in words.split()]
    made = cli(*words, "--model", "lenet", "--steps", 6, "-o", "out", "--json")
    assert all(
        x["skipped"]
        for x in cli(*words, "--model", "lenet", "--steps", 6, "-o", "out", "--json")["results"]
    )
    last = made["results"][-1]["path"]
    cli("replay", last, "--inputs", cat, "-o", "again")
    (again,) = (path for path in Path("again").iterdir() if path.name != "sheet.png")
    assert Image.open(again).tobytes() == Image.open(last).tobytes()


def test_a_unit_is_followed_over_a_run(cli):
    cli(
        "train",
        "lenet",
        "--data",
        write_idx("data"),
        "--epochs",
        2,
        "--snapshots",
        "-o",
        "run.safetensors",
    )
    strip = cli("track", "run-epochs", "--kind", "class", "--units", "0,2", "-o", "out", "--json")[
        "results"
    ]
    assert [(x["unit"], x["checkpoint"][-1]) for x in strip] == [
        (u, e) for u in (0, 2) for e in "012"
    ]
    final = cli("class", 0, 2, "--model", "run.safetensors", "--json")["results"]
    assert strip[0]["activation"] < strip[2]["activation"] == final[0]["activation"]
    assert "several models" in cli("replay", "out/sheet.png", status=2).stderr


def test_tracking_takes_weights_for_the_users_model(cli, own_model):
    Path("run").mkdir()
    for epoch in (10, 2):
        torch.save(models.Small().state_dict(), f"run/epoch{epoch}.pt")
    strip = cli("track", "run", "--model", own_model, "--steps", 4, "--json")["results"]
    assert [x["checkpoint"] for x in strip] == ["epoch2", "epoch10"]
    assert strip[0]["activation"] != strip[1]["activation"]
