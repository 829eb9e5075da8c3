"""Reading the torch calls that a running model makes.

Watching calls, where others trace or inspect modules, is what lets any `nn.Module` work:
functional ReLUs, reused modules and branches that depend on the data.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from cnnviz.backbone.kernels import Geometry

Function = Callable[..., Any]

SQUASHERS = {
    getattr(owner, name)
    for owner in (torch, Tensor, F)
    for name in ("softmax", "log_softmax", "sigmoid")
}


class Interceptor(TorchFunctionMode):
    """While entered, every torch call of this thread goes through `intercept`."""

    def __torch_function__(
        self, func: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return self.intercept(func, args, kwargs or {})

    def intercept(self, func: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


class SkipConvolutions(Interceptor):
    """For a pass that only tries a shape: an empty batch makes the same checks at no cost."""

    def intercept(self, func: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if func is not F.conv2d or not args or args[0].ndim != 4:
            return func(*args, **kwargs)
        empty = func(args[0][:0], *args[1:], **kwargs)
        return empty.new_ones(len(args[0]), *empty.shape[1:])


def tensors_in(value: object) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, tuple | list):
        return [tensor for item in value for tensor in tensors_in(item)]
    return []


def pair(value: int | Sequence[int]) -> tuple[int, ...]:
    return (value, value) if isinstance(value, int) else (value[0], value[-1])


def conv_arguments(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> tuple[Tensor, Tensor, Tensor | None, Geometry]:
    """Takes what `F.conv2d` takes. Uneven `same` padding comes back as its leading side."""
    if isinstance(padding, str):
        padding = [
            d * (k - 1) // 2 if padding == "same" else 0
            for d, k in zip(pair(dilation), weight.shape[2:], strict=True)
        ]
    return input, weight, bias, Geometry(pair(stride), pair(padding), pair(dilation), groups)
