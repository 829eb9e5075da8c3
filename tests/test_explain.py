"""Heatmaps against Captum, pytorch-grad-cam and planted truth."""

import copy
from pathlib import Path

import numpy as np
import pytest
import pytorch_grad_cam
import torch
from captum import attr
from PIL import Image, ImageDraw
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget
from scipy.stats import spearmanr

import cnnviz
import models
from cnnviz.attribution.faithfulness import rank_correlation
from cnnviz.imaging.pixels import to_tensor
from cnnviz.settings import METHODS

SPOTTER = ("--model", f"{models.__file__}:Spotter", "--mean", 0.5, "--json")


def square(path, side):
    return Image.open(path).resize((side, side))


@pytest.mark.parametrize(("model", "layer"), [("resnet50", "layer4"), ("resnet18", "layer3")])
def test_cams_agree_with_pytorch_grad_cam(pretrained, cat, model, layer):
    net, image = pretrained(model, device="cpu"), square(cat, 224)
    options = {"method": ["gradcam", "layercam"], "classes": 285, "layer": layer}
    ours, module = (
        cnnviz.explain(image, net, **options).maps,
        copy.deepcopy(net.module).requires_grad_(),
    )
    for found, peer in zip(
        ours, (pytorch_grad_cam.GradCAM, pytorch_grad_cam.LayerCAM), strict=True
    ):
        with peer(module, [module.get_submodule(layer)]) as cam:
            expected = cam(net.normalize(to_tensor(image)), [ClassifierOutputTarget(285)])[0]
        assert np.corrcoef(found.flatten(), expected.flatten())[0, 1] > 0.9999


def test_pixel_methods_agree_with_captum(cat):
    net = cnnviz.load(models.Small().eval(), mean=0.5, std=0.25, device="cpu")
    image = square(cat, 32)
    x, options = to_tensor(image).requires_grad_(), {"target": 2, "baselines": 0.5}

    def forward(pictures):
        return net.module(net.normalize(pictures))

    expected = [
        attr.Saliency(forward).attribute(x, target=2).amax(1),
        attr.IntegratedGradients(forward).attribute(x, n_steps=20, **options).sum(1),
        attr.Occlusion(forward).attribute(x, (3, 6, 6), (3, 3, 3), **options)[:, 0],
    ]
    methods = ["gradient", "integrated", "occlusion"]
    ours = cnnviz.explain(image, net, method=methods, classes=2, steps=20).maps
    for found, oracle in zip(ours, expected, strict=True):
        assert (found - oracle[0]).norm() < 2e-3 * oracle.norm()


def test_integrated_gradients_sum_to_the_change_at_the_photos_size(pretrained, cat):
    net = pretrained("resnet18")
    result = cnnviz.explain(cat, net, method="integrated")
    (values,), (figures,) = result.maps, result.figures
    blank = net.module(torch.zeros(1, 3, 224, 224, device=net.device))[0, figures["unit"]]
    assert values.shape == Image.open(cat).size[::-1]
    assert float(values.sum()) == pytest.approx(figures["activation"] - float(blank), rel=0.02)


def spots(path, size=(300, 100), red=(60, 60), blue=(160, 10)):
    image = Image.new("RGB", size, (128, 128, 128))
    for (x, y), colour in ((red, (255, 128, 128)), (blue, (128, 128, 255))):
        ImageDraw.Draw(image).rectangle((x, y, x + 29, y + 29), colour)
    Path(path).parent.mkdir(exist_ok=True)
    image.save(path)


@pytest.mark.parametrize("method", METHODS)
def test_each_method_points_at_the_planted_spot(cli, method):
    spots("wide.png")
    words = ("explain", "wide.png", "--method", method, *SPOTTER)
    results = cli(*words, "--class", 0, "--class", 1, "--evidence", "-o", "both.npy")["results"]
    cli(*words, "--class", 1, "--crop", "-o", "centre.npy")
    maps = [*np.load("both.npy"), np.load("centre.npy")]
    for values, (left, top) in zip(maps, ((60, 60), (160, 10), (160, 10)), strict=True):
        y, x = np.unravel_index(values.argmax(), (100, 300))
        assert values.shape == (100, 300) and 0 <= x - left < 30 and 0 <= y - top < 30
    assert not maps[2][:, :100].any() and results[0]["scale"] == results[1]["scale"]
    for x in results:
        assert x["deletion"] < x["random_deletion"] and x["insertion"] > x["random_insertion"]


def test_the_overlay_is_upright_and_brightest_at_the_spot(cli):
    spots("a.png")
    exif = Image.Exif()
    exif[274] = 6
    Image.open("a.png").rotate(90, expand=True).save("turned.jpg", exif=exif, quality=98)
    (result,) = cli("explain", "turned.jpg", "--class", 0, "-o", "out", *SPOTTER)["results"]
    y, x = np.unravel_index(np.array(Image.open(result["path"]).convert("L")).argmax(), (100, 300))
    assert 60 <= x < 90 and 60 <= y < 90


def test_a_constant_map_says_so(cli):
    Image.new("RGB", (40, 40), "green").save("plain.png")
    (result,) = cli("explain", "plain.png", "--evidence", *SPOTTER)["results"]
    assert result["constant"] and result["randomized"] is None


def test_randomizing_the_weights_changes_the_map_and_not_the_model(pretrained, cat):
    net = pretrained("resnet18")
    before = net.module.conv1.weight.clone()
    assert abs(cnnviz.explain(cat, net, evidence=True).figures[0]["randomized"] or 0) < 0.8
    assert net.module.conv1.weight.equal(before)
    first, second = torch.randn(2, 9, 9).relu()
    expected = spearmanr(first.flatten(), second.flatten()).statistic
    assert rank_correlation(first, second) == pytest.approx(expected, abs=1e-5)


def test_a_folder_keeps_names_apart_and_pixels_on_disk(cli):
    for name in ("in/a.png", "in/a.JPG", "in/sub/a.png"):
        spots(name)
    Path("in/cut.png").write_text("no")
    words = ("explain", "in", "-o", "out", "--raw", *SPOTTER)
    paths = [Path(x["path"]) for x in cli(*words)["results"]]
    assert len(set(paths)) == 3 and np.load(paths[2].with_suffix(".npy")).shape == (100, 300)
    assert all(x["skipped"] for x in cli(*words)["results"])
    result = cnnviz.explain("in", models.Spotter(), output="other")
    assert all(x.pixels is None and x.values is None for x in result.pictures)
    assert "--raw" in cli("explain", "in", "-o", "x.npy", *SPOTTER[:-1], status=2).stderr


def test_any_unit_can_be_explained(small, cat):
    result = cnnviz.explain(cat, small, layer="fc1", units="3,4", method=["gradcam", "gradient"])
    assert [(x["layer"], x["unit"]) for x in result.figures] == [("hidden", 3), ("hidden", 4)] * 2


def test_feature_maps_and_kernels_are_the_models(cli, cat):
    square(cat, 28).convert("L").point(lambda v: v // 3).save("dark.png")
    net, words = cnnviz.load("lenet", device="cpu"), ("--model", "lenet", "--json")
    results = cli("activations", "dark.png", "--layer", "conv1", "-o", "maps.npy", *words)[
        "results"
    ]
    expected = net.module.conv1(net.normalize(to_tensor(Image.open("dark.png"), 1)))[0]
    torch.testing.assert_close(torch.from_numpy(np.load("maps.npy")), expected)
    assert [x["unit"] for x in results] == expected.amax((1, 2)).argsort(descending=True).tolist()
    for layer in ("conv1", "conv2", "fc1"):
        assert Image.open(cli("layers", "--kernels", layer, *words)["path"]).width > 400
        assert Image.open(cli("activations", cat, "--layer", layer, *words)["path"]).width > 400
    assert cnnviz.kernels(net, "conv2").tensor.equal(net.module.conv2.weight)
