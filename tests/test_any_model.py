"""Models as researchers write and save them, and timm's main families."""

import gc

import psutil
import pytest
import timm
import torch

import cnnviz
import models
from datasets import idx

FAMILIES = {
    "densenet121": ("features.denseblock1", 256),
    "efficientnet_b0": ("blocks.2", 40),
    "mobilenetv3_small_100": ("blocks.1", 24),
    "convnext_atto": ("stages.1.blocks.0.norm", 80),
    "regnety_002": ("s2", 56),
    "vit_tiny_patch16_224": ("blocks.1.mlp.fc1", 768),
    "swin_tiny_patch4_window7_224": ("layers.0", 96),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_timms_families(cli, name):
    module = timm.create_model(name).eval()
    torch.save(module.state_dict(), "w.pt")
    (layer, units), model = FAMILIES[name], ("--model", name, "--weights", "w.pt", "--json")
    assert {x["layer"]: x["units"] for x in cli("layers", *model)["results"]}[layer] == units
    seen = []
    module.get_submodule(layer).register_forward_hook(lambda _, __, y: seen.append(y.clone()))
    net = cnnviz.load(name, weights="w.pt", device="cpu")
    result = cnnviz.visualize(net, layer, 5, size=224, steps=4)
    module(net.normalize(result.tensor))
    axis = 1 if seen[0].shape[1] == units else -1
    expected = float(seen[0].detach().select(axis, 5).mean())
    assert result.figures[0]["activation"] == pytest.approx(expected, rel=1e-3, abs=1e-6)
    assert len(cli("filter", *model, "--units", 1, "--steps", 2)["results"]) == 1


@pytest.mark.parametrize("prefix", ["module.", "model."])
def test_an_awkward_model_in_half_precision_gets_a_report(cli, tmp_path, prefix):
    state = {prefix + name: x.half() for name, x in models.Researcher().state_dict().items()}
    torch.save({"epoch": 3, "state_dict": state, "optimizer_states": [{}]}, "last.ckpt")
    (tmp_path / "data").mkdir()
    arrays = {
        "images-idx4": torch.randint(256, (20, 20, 28, 5)),
        "labels-idx1": torch.arange(20) % 2,
    }
    for name, values in arrays.items():
        (tmp_path / f"data/train-{name}-ubyte").write_bytes(idx(values.byte().numpy()))
    model = ("--model", f"{models.__file__}:Researcher", "--weights", "last.ckpt")
    made = cli("report", *model, "--data", "data", "--units", "0-1", "--steps", 12, "--json")
    assert [x["layer"] for x in made["health"]] == ["stem", "shared:1", "shared:2", "output"]
    assert not any(x["dead"] for x in made["results"]) and made["results"][-1]["confidence"] > 1 / 3


def test_memory_is_flat_over_a_thousand_calls():
    net, sizes = cnnviz.load(models.Edges(), device="cpu"), []
    for calls in (100, 900):
        for _ in range(calls):
            cnnviz.visualize(net, "relu", 0, steps=1, size=8, prior="none")
        gc.collect()
        sizes.append(psutil.Process().memory_info().rss)
    assert sizes[1] - sizes[0] < 10e6 and not any(m._forward_hooks for m in net.module.modules())
