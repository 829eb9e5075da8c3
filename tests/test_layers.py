import random

import pytest
import timm
import torch
from torch import nn
from torch.nn import functional as F

import cnnviz
import models
from cnnviz import InputError
from cnnviz.backbone.capture import Frozen, capture
from cnnviz.backbone.runner import Runner
from cnnviz.units import parse_units


@pytest.mark.parametrize(
    ("model", "name", "resolved"),
    [
        ("vgg16", "features.10", "features.10"),
        ("vgg16", "conv3", "features.5"),
        ("vgg16", "conv3_1", "features.10"),
        ("vgg16", "relu4_2", "features.20"),
        ("vgg16", "fc2", "classifier.3"),
        ("vgg16.tv_in1k", "conv1_1", "features.0"),
        ("vgg16.tv_in1k", "fc1", "pre_logits.fc1"),
        ("resnet50", "conv3", "layer1.0.conv2"),
        ("resnet50", "conv3_1", "layer2.0"),
        ("resnet50", "layer1.0.relu", "layer1.0.relu:3"),
        ("resnet50", "layer1.0.relu:1", "layer1.0.relu:1"),
    ],
)
def test_names_resolve(pretrained, model, name, resolved):
    assert pretrained(model).layers[name].name == resolved


def test_a_modules_own_name_wins():
    module = nn.Sequential()
    module.conv2, module.conv1 = nn.Conv2d(3, 4, 3), nn.Conv2d(4, 5, 3)
    assert cnnviz.load(module).layers["conv1"].units == 5


def test_a_typo_gets_near_matches(pretrained):
    with pytest.raises(InputError, match=r"Did you mean.*conv3_1"):
        pretrained("vgg16").layers["conv3-1"]


def test_defaults_on_vgg_are_the_papers(pretrained):
    layers = pretrained("vgg16").layers
    assert layers.default_style() == [layers[f"relu{block}_1"] for block in range(1, 6)]
    assert layers.default_content() == layers["relu4_2"]
    assert layers.default_dream() == layers["relu4_3"]


@pytest.mark.parametrize(
    ("model", "name"),
    [("vgg16", "conv3_1"), ("vgg16", "conv4_3"), ("resnet50", "layer2.1"), ("resnet50", "conv3")],
)
def test_receptive_fields_are_the_gradients_support(pretrained, model, name):
    net = pretrained(model)
    layer, pictures = net.layers[name], torch.rand(4, 3, 160, 160, requires_grad=True)
    maps = capture(Frozen(net.module, net.device), net.normalize(pictures), [layer])[layer.name]
    centre = maps.shape[2] // 2
    (gradient,) = torch.autograd.grad(maps[:, :, centre, centre].sum(), pictures)
    rows = gradient.abs().sum((0, 1, 3)).nonzero()
    assert layer.field[0].pixels(centre, 160) == slice(int(rows.min()), int(rows.max()) + 1)


@pytest.mark.parametrize(
    "finish",
    [
        lambda y: y.softmax(1),
        lambda y: F.log_softmax(y, dim=1),
        lambda y: torch.sigmoid(y).squeeze(),
        lambda y: torch.log(y.softmax(1).float() + 1e-9),
        lambda y: (y, None),
        lambda y: {"extra": y[:, :2] * 2, "logits": y},
    ],
)
def test_the_output_is_the_logits(finish):
    module = models.Wrapped(finish).eval()
    net, pictures = cnnviz.load(module), torch.rand(2, 3, 32, 32)
    found = Runner(net, [net.layers.output])(pictures)["output"]
    torch.testing.assert_close(found, module.body(pictures))


def test_units_of_a_channels_last_layer_are_found():
    net = cnnviz.load(timm.create_model("convnext_atto"), input_shape=(3, 64, 64))
    assert net.layers["stages.0.blocks.0.mlp.fc1"].shape == (160, 16, 16)
    net = cnnviz.load(timm.create_model("convnext_tiny", depths=(1, 1, 1, 1)))
    assert net.layers["stages.0.blocks.0.mlp.act"].shape == (384, 56, 56)


def test_a_map_as_wide_as_an_earlier_unit_count_keeps_its_axes():
    module = nn.Sequential(nn.Conv2d(3, 32, 3, 2, 1), nn.ConvTranspose2d(32, 5, 4, 2, 1), nn.ReLU())
    assert cnnviz.load(module, input_shape=(3, 32, 32)).layers.output.shape == (5, 32, 32)
    net = cnnviz.load(timm.create_model("densenet121"), input_shape=(3, 256, 256))
    assert not any(layer.units_last for layer in net.layers)


def test_layers_inside_attention_windows_are_left_out():
    module = timm.create_model("swin_tiny_patch4_window7_224", depths=(1, 1, 1, 1))
    assert cnnviz.load(module).layers["fc1"].name == "layers.0.blocks.0.mlp.fc1"


def test_a_guessed_shape_that_only_happens_to_run_is_refused():
    class Flat(nn.Linear):
        def forward(self, x):
            return super().forward(x.view(-1, 784))

    with pytest.raises(InputError, match="--input-shape"):
        cnnviz.load(Flat(784, 10))


def test_a_single_logit_beside_its_features():
    module = models.Wrapped(lambda y: (y.sum(1).sigmoid(), y)).eval()
    result = cnnviz.visualize(module, kind="class", steps=2)
    assert result.figures[0]["confidence"] == pytest.approx(module(result.tensor)[0].item())


def test_units_survive_any_spelling():
    draw = random.Random(0)
    for _ in range(200):
        parts, expected = [], []
        for _ in range(draw.randint(1, 4)):
            low, length = draw.randrange(50), draw.randrange(4)
            parts.append(f"{low}{draw.choice(['-', ' - '])}{low + length}" if length else str(low))
            expected += range(low, low + length + 1)
        text = draw.choice([",", ", ", " "]).join(parts)
        assert parse_units(text, 60, "x") == list(dict.fromkeys(expected))
    assert parse_units("all", 3, "x") == parse_units(torch.arange(3), 3, "x") == [0, 1, 2]


@pytest.mark.parametrize("units", ["", "5-2", "-1", "1.5", "a", "0-99999999999", 8, [1.5], []])
def test_bad_units_are_refused(units):
    with pytest.raises(InputError):
        parse_units(units, 8, "x")


@pytest.mark.parametrize(
    ("model", "name", "side"),
    [
        ("inception_v3.tv_in1k", "Conv2d_4a_3x3", 99),
        ("inception_v3.tv_in1k", "Mixed_5c", 171),
        ("inception_v3.tv_in1k", "Mixed_6b.branch7x7_2", 299),
        ("resnet18", "layer3.0", 200),
    ],
)
def test_the_printed_fields_of_branching_models(pretrained, cli, model, name, side):
    net = pretrained(model, device="cpu")
    layer, pictures = net.layers[name], torch.rand(4, 3, side, side, requires_grad=True)
    maps = capture(Frozen(net.module, net.device), net.normalize(pictures), [layer])[layer.name]
    centre = maps.shape[2] // 2
    (gradient,) = torch.autograd.grad(maps[:, :, centre, centre].sum(), pictures)
    seen = gradient.abs().sum((0, 1)).nonzero()
    printed = {x["layer"]: x for x in cli("layers", "--model", model, "--json")["results"]}
    assert printed[name]["receptive_field"] == (seen.amax(0) - seen.amin(0) + 1).tolist()
