"""Building a module from a blueprint."""

from importlib import import_module
from typing import Any

from torch import nn

from cnnviz.backbone.architectures.blueprint import Blueprint
from cnnviz.backbone.catalog import SHORT_NAMES
from cnnviz.errors import InputError
from cnnviz.settings import ARCHITECTURES


def build(plan: Blueprint) -> nn.Module:
    """With random weights. Only names in our tables or timm's are built: a file may name any."""
    name = plan.architecture
    if plan.library == "cnnviz" and name in ARCHITECTURES:
        # Imported on demand, so that a LeNet does not wait for torchvision.
        return import_module(f"{__package__}.{ARCHITECTURES[name].family}").build(plan)
    if plan.library == "torchvision" and name in SHORT_NAMES:
        return torchvision_model(name, plan.classes)
    if plan.library == "timm":
        import timm

        if timm.is_model(name) and ":" not in name:
            return timm.create_model(name, num_classes=plan.classes, in_chans=plan.channels)
    raise InputError(f"{plan.library} has no architecture {name!r:.60}. Upgrade it.")


def torchvision_model(name: str, classes: int) -> nn.Module:
    from torchvision.models import get_model

    options: dict[str, Any] = {}
    if name == "googlenet":
        options = {"aux_logits": False, "transform_input": True, "init_weights": False}
    return get_model(name, num_classes=classes, **options)
