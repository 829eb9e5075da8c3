"""Finding a model's layers by watching one pass."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cnnviz.backbone.calls import SQUASHERS, Function, Interceptor, conv_arguments, pair, tensors_in
from cnnviz.backbone.capture import Frozen
from cnnviz.backbone.layers import OUTPUT, Layer, Layers, Role
from cnnviz.backbone.receptive import Field, Span, after_window, union
from cnnviz.errors import InputError

_POOLS = {F.max_pool2d, torch.max_pool2d, F.max_pool2d_with_indices, F.avg_pool2d}
_MIX_POSITIONS = {F.group_norm, F.instance_norm, torch.roll, torch.flip, Tensor.roll, Tensor.flip}
_RESHAPES = {Tensor.view, Tensor.reshape, Tensor.squeeze, Tensor.flatten, torch.flatten}
_LARGE_MATRIX = 8_000_000


@dataclass(frozen=True)
class _Origin:
    """What is known of a tensor that depends on the picture."""

    order: int
    field: Field | None
    sides: tuple[int, ...]
    units: int
    squashed: bool = False


class _Tracer(Interceptor):
    def __init__(self, picture: Tensor) -> None:
        super().__init__()
        self.origins = {picture: _Origin(0, (Span(), Span()), picture.shape[2:], picture.shape[1])}

    def intercept(self, func: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        inputs = tensors_in((args, kwargs))
        if func is F.linear and inputs[1].numel() > _LARGE_MATRIX:
            # Only the shape matters, and VGG's 400 MB head then stays unread on disk.
            result = inputs[0].new_zeros(*inputs[0].shape[:-1], len(inputs[1]))
        else:
            result = func(*args, **kwargs)
        if sources := [self.origins[x] for x in inputs if x in self.origins]:
            for output in tensors_in(result):
                self.origins[output] = self._follow(func, args, kwargs, sources, output)
        return result

    def _follow(
        self,
        func: Function,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        sources: list[_Origin],
        output: Tensor,
    ) -> _Origin:
        first = sources[0]
        fields = [source.field for source in sources if source.field]
        field = union(fields) if len(fields) == len(sources) else None
        sides: tuple[int, ...] = output.shape[2:]
        if field is None or func in _MIX_POSITIONS or output.ndim != 4:
            field = None
        elif func is F.conv2d:
            _, weight, _, g = conv_arguments(*args, **kwargs)
            field = after_window(field, weight.shape[2:], g.stride, g.padding, g.dilation)
        elif func in _POOLS:
            names = ["input", "kernel_size", "stride", "padding"]
            names += [] if func is F.avg_pool2d else ["dilation"]
            given = dict(zip(names, args, strict=False)) | kwargs
            kernel = given["kernel_size"]
            window = (given.get("stride") or kernel, given.get("padding", 0))
            field = after_window(field, *map(pair, (kernel, *window, given.get("dilation", 1))))
        elif func is F.pad:
            margins = [*(args[1] if len(args) > 1 else kwargs["pad"]), 0, 0]
            field = after_window(field, padding=(margins[2], margins[0]))
        elif first.sides in (output.shape[2:], output.shape[1:3]):
            sides = first.sides
        else:
            field = None
        units = first.units
        if func in (F.conv1d, F.conv2d, F.linear):
            units = output.shape[-1 if func is F.linear else 1]
        squashed = func in SQUASHERS or (first.squashed and func in _RESHAPES)
        return _Origin(max(source.order for source in sources) + 1, field, sides, units, squashed)


def survey(frozen: Frozen, picture: Tensor) -> Layers:
    """`picture` is one normalized input, (1, C, H, W)."""
    tracer = _Tracer(picture)
    layers: list[Layer] = []
    calls = Counter[str]()

    def record(path: str, module: nn.Module, inputs: Any, output: Any) -> None:
        call = calls[path]
        calls[path] += 1
        tensors = tensors_in(output)
        origins = {
            leaf: tracer.origins[tensor]
            for leaf, tensor in enumerate(tensors)
            if tensor in tracer.origins and tensor.is_floating_point()
        }
        if not origins:
            return
        leaf = min(origins) if path else _scores_among(output, origins)
        origin, shape = origins[leaf], tuple(tensors[leaf].shape)
        shape = shape[1:] if len(shape) > 1 else (tensors[leaf].numel(),)
        units_last = isinstance(module, nn.Linear) or shape[0] != origin.units == shape[-1]
        layers.append(
            Layer(
                name=path,
                path=path,
                call=call,
                kind=type(module).__name__,
                role=_role(path, module, shape) if path else "other",
                shape=(shape[-1], *shape[:-1]) if units_last else shape,
                parameters=sum(weight.numel() for weight in module.parameters()),
                field=origin.field,
                leaf=leaf,
                units_last=units_last,
                squashed=origin.squashed and not path,
            )
        )

    hooks = [(module, partial(record, path)) for path, module in frozen.module.named_modules()]
    with torch.no_grad():
        frozen(picture, hooks, [tracer])
    if not layers or layers[-1].path:
        raise InputError("The model returns no floating-point tensor that depends on its input.")
    *inner, whole = layers
    inner = [replace(x, name=f"{x.path}:{x.call + 1}") if calls[x.path] > 1 else x for x in inner]
    return Layers([*inner, replace(whole, name=f"model.{OUTPUT}" if calls[OUTPUT] else OUTPUT)])


def _scores_among(output: Any, origins: dict[int, _Origin]) -> int:
    """The class scores among a model's outputs: `logits`, or else the vector computed last."""
    tensors = tensors_in(output)
    named = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", None)
    return max(
        origins,
        key=lambda leaf: (tensors[leaf] is named, tensors[leaf].ndim == 2, origins[leaf].order),
    )


def _role(path: str, module: nn.Module, shape: tuple[int, ...]) -> Role:
    if isinstance(module, nn.Conv2d):
        # timm writes VGG's fully connected layers as convolutions.
        return "fc" if shape[1:] == (1, 1) and re.search(r"(^|\.)fc\d*$", path) else "conv"
    if isinstance(module, nn.Linear):
        return "fc"
    if isinstance(module, nn.ReLU):
        return "relu"
    return "pool" if "Pool" in type(module).__name__ else "other"
