import contextlib
import copy
from pathlib import Path

import pytest
import torch
from PIL import Image
from torch import nn

import cnnviz
import models
from cnnviz import InputError
from cnnviz.imaging.pixels import to_tensor
from cnnviz.progress import Progress
from cnnviz.results.recipe import read_recipe

PRIORS = ["none", "l1", "natural"]


@pytest.mark.parametrize("prior", PRIORS)
def test_an_edge_filter_yields_its_stripes(prior):
    result = cnnviz.visualize(models.Edges(), "relu", prior=prior)
    vertical, horizontal, _ = result.tensor[:, 0, 2:-2, 2:-2]
    for picture, across, along in ((vertical, 1, 0), (horizontal, 0, 1)):
        assert picture.diff(dim=across).abs().mean() > 2 * picture.diff(dim=along).abs().mean()
        assert picture.std() > 0.25
    assert [figures["dead"] for figures in result.figures] == [False, False, True]


def test_a_negative_activation_is_not_dead():
    (figures,) = cnnviz.visualize(models.Edges(), "conv", 2, kind="neuron").figures
    assert figures["activation"] == pytest.approx(-96, abs=0.1)
    assert not figures["dead"]


def test_a_penalty_that_erases_the_picture_does_not_make_the_unit_dead():
    with pytest.raises(cnnviz.RunError, match="flat"):
        cnnviz.visualize(models.Edges(), "relu", [0, 2], prior="l1", l1=1000, output="out")
    alive, dead = (read_recipe(Path(f"out/relu-filter-{unit}.png")).figures for unit in (0, 2))
    assert (alive["stalled"], alive["dead"], dead["dead"]) == (True, False, True)


@pytest.mark.parametrize("prior", PRIORS)
def test_a_unit_does_not_depend_on_its_batch(small, prior):
    alone = cnnviz.visualize(small, "conv2", 7, prior=prior, steps=6).tensor[0]
    shared = cnnviz.visualize(small, "conv2", [2, 7, 9], prior=prior, steps=6).tensor[1]
    reseeded = cnnviz.visualize(small, "conv2", 7, prior=prior, steps=6, seed=1).tensor[0]
    assert (alone - shared).abs().mean() < 1e-4
    assert (alone - reseeded).abs().mean() > 1e-2


@pytest.mark.parametrize("name", ["unit.png", "unit.jpg"])
def test_the_activation_is_the_saved_pictures(small, name):
    result = cnnviz.visualize(small, "conv2", 3, size=48, prior="none", output=name)
    maps = small.module.eval().features[:5](small.normalize(to_tensor(Image.open(name))))
    assert maps.shape[2:] == (24, 24)
    assert result.figures[0]["activation"] == pytest.approx(maps[0, 3].mean().item(), rel=1e-4)


def test_a_class_is_reported_at_the_models_size(small):
    result = cnnviz.visualize(small, kind="class", size=20, steps=8)
    pictures = nn.functional.interpolate(result.tensor, 32, mode="bilinear")
    logits = small.module.eval()(small.normalize(pictures))
    assert result.tensor.shape == (4, 3, 20, 20)
    for key, expected in (("activation", logits), ("confidence", logits.softmax(1))):
        found = [figures[key] for figures in result.figures]
        assert found == pytest.approx(expected.diagonal().tolist(), abs=1e-4)


def test_a_centre_neuron_is_cropped_to_its_field():
    module = nn.Sequential(nn.Conv2d(3, 2, (5, 7), stride=2, padding=1))
    result = cnnviz.visualize(module, "conv1", 1, kind="neuron", prior="none")
    weight, bias = module[0].weight[1], module[0].bias[1]
    assert torch.equal(result.tensor[0], (weight > 0).float())
    assert result.figures[0]["activation"] == pytest.approx((weight.relu().sum() + bias).item())


@pytest.mark.parametrize("shape", [(1, 28, 28), (5, 16, 24)])
def test_any_channel_count_and_proportion(shape):
    module = nn.Sequential(nn.Conv2d(shape[0], 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 3)).half()
    result = cnnviz.visualize(cnnviz.load(module, input_shape=shape), "conv2", 1)
    assert result.tensor.shape == (1, *shape)
    expected = module.float()(result.tensor)[0, 1].mean().item()
    assert result.figures[0]["activation"] == pytest.approx(expected, abs=1e-5)


def test_a_model_of_one_fixed_size_still_paints_any_size():
    class Fixed(models.Small):
        def forward(self, x):
            assert x.shape[2:] == (32, 32)
            return super().forward(x)

    assert cnnviz.visualize(Fixed(), "conv2", 0, size=50, steps=2).image.size == (50, 50)


def test_a_size_too_small_for_the_layer_is_refused(pretrained):
    with pytest.raises(InputError, match="too small"):
        cnnviz.visualize(pretrained("vgg16"), "conv5_1", 0, size=8)


def test_l1_leaves_vgg_a_plain_background(pretrained):
    net = pretrained("vgg16")
    result = cnnviz.visualize(net, classes="goldfish", prior="l1", steps=24)
    assert ((result.tensor - net.background).abs() < 0.02).all(1).float().mean() > 0.6
    assert result.figures[0]["confidence"] > 0.99


@pytest.mark.parametrize("fail", [False, True])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_the_users_module_and_random_state_are_left_alone(mode, fail):
    def listener(event):
        if fail and isinstance(event, Progress):
            raise ZeroDivisionError

    module = models.Small()
    module.dropout.eval()
    module.register_buffer("calls", torch.zeros(()))
    module.forward = lambda x: models.Small.forward(module, x + 0 * module.calls.add_(1))
    before, random_state = copy.deepcopy(module), torch.get_rng_state()
    weights = list(module.parameters())
    with mode(), pytest.raises(ZeroDivisionError) if fail else contextlib.nullcontext():
        cnnviz.visualize(module, "fc1", 0, steps=2, listener=listener)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert [m.training for m in module.modules()] == [m.training for m in before.modules()]
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in module.modules())
    assert all(now is then for now, then in zip(module.parameters(), weights, strict=True))
    assert all(w.requires_grad and w.grad is None and w.is_contiguous() for w in weights)
    torch.testing.assert_close(module.state_dict(), before.state_dict(), atol=0, rtol=0)
