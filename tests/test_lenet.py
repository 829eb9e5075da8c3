"""The shipped model, and the classic experiment on it."""

import runpy
from pathlib import Path

import pytest

import cnnviz
from cnnviz.backbone.catalog import SHORT_NAMES

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def mnist():
    folder = ROOT.parent / "shared/data/mnist"
    if not folder.is_dir():
        pytest.skip("needs ../shared/data")
    return folder


def test_it_is_small_and_has_c5(cli):
    assert SHORT_NAMES["lenet"].cached().stat().st_size < 1_000_000
    layers = {x["layer"]: x for x in cli("layers", "--model", "lenet", "--json")["results"]}
    assert layers["conv3"]["shape"] == [120, 1, 1]
    for command in (["filter", "--layer", "conv3"], ["filter"], ["neuron"]):
        results = cli(*command, "--model", "lenet", "--json")["results"]
        assert len(results) == 16 and not any(x.get("stalled") for x in results)


def test_its_accuracy(mnist):
    assert cnnviz.evaluate("lenet", mnist).accuracy >= 0.9935


def test_the_classic_experiment(mnist):
    judge = runpy.run_path(ROOT / "benchmarks/digits.py")["Judge"](mnist)
    bare, sparse, natural = (
        judge(cnnviz.visualize("lenet", kind="class", prior=x)) for x in ("none", "l1", "natural")
    )
    assert bare["lowest confidence"] > 0.99
    assert sparse["ink"] < 0.15 and sparse["correlation"] > bare["correlation"]
    assert natural["correlation"] >= 0.45 and natural["nearest right"] == 10
