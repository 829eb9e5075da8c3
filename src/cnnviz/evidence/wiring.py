"""What lies just before and just after a layer, found by running the model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cnnviz.backbone.calls import Function, Interceptor, tensors_in
from cnnviz.backbone.capture import Frozen
from cnnviz.backbone.folding import BatchNorm
from cnnviz.backbone.layers import Layer
from cnnviz.backbone.network import Network

_CLOSED_BELOW_0 = {"relu", "relu_", "relu6"}
_PASS_ON = {"max_pool2d", "dropout", "dropout2d", "clone", "contiguous"}
_MOST_TRIED = 40


@dataclass(frozen=True)
class Gate:
    """The ReLU that all of a layer's output goes through, and any batch norm before it."""

    scale: Tensor
    shift: Tensor

    def opens(self, values: Tensor, units: int | slice = slice(None)) -> Tensor:
        return self.scale[units] * values + self.shift[units] > 0


def gate_after(net: Network, layer: Layer) -> Gate | None:
    follower, calls = _Follower(), list[None]()

    def start(module: nn.Module, inputs: Any, output: Any) -> None:
        calls.append(None)
        if len(calls) == layer.call + 1 and isinstance(output, Tensor):
            follower.reached[output] = None

    hook = (net.module.get_submodule(layer.path), start)
    with torch.no_grad():
        Frozen(net.module, net.device)(net.normalize(net.test_picture()), [hook], [follower])
    if follower.escapes or len(follower.gates) != 1:
        return None
    scale, shift = torch.ones(layer.units, 1, 1, 1), torch.zeros(layer.units)
    if norm := follower.gates[0]:
        scale, shift = norm.fold(scale.to(net.device), None)
    return Gate(scale.flatten().cpu(), shift.cpu())


class _Follower(Interceptor):
    def __init__(self) -> None:
        super().__init__()
        self.reached: dict[Tensor, BatchNorm | None] = {}
        self.gates: list[BatchNorm | None] = []
        self.escapes = False

    def intercept(self, func: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        followed = [x for x in tensors_in((args, kwargs)) if x in self.reached]
        if not followed or not tensors_in(result):
            return result
        norm = self.reached[followed[0]]
        lowest = kwargs.get("min_val", args[1] if len(args) > 1 else None)
        if func.__name__ in _CLOSED_BELOW_0 or (func is F.hardtanh and lowest == 0):  # ReLU6
            self.gates.append(norm)
            self.reached.pop(result, None)  # it worked in place
        elif func.__name__ in _PASS_ON:
            self.reached[result] = norm
        elif func is F.batch_norm and norm is None and args[1] is not None:
            self.reached[result] = BatchNorm(*args[1:], **kwargs)
        else:
            self.escapes = True
        return result


def layers_before(net: Network, layer: Layer) -> list[Layer]:
    """The layer that this one's weights read, and then those with the same units, such as its
    convolution. Empty if they read the picture.
    """
    every = list(net.layers)
    earlier = [x for x in every[: every.index(layer)] if x.kind not in ("Flatten", "Dropout")]
    outside = [x for x in earlier if not x.path.startswith(f"{layer.path}.")]
    if layer.weighted or any(x.weighted for x in earlier if x not in outside):
        earlier = outside
    else:
        earlier = earlier[: max((i for i, x in enumerate(earlier) if x.weighted), default=0)]
    # A parallel branch may have run last, which the layer does not depend on.
    picture = net.test_picture()
    for _ in range(min(_MOST_TRIED, len(earlier))):
        if net.activations(picture, [earlier[-1], layer], earlier[-1])[layer.name].requires_grad:
            break
        earlier.pop()
    else:
        return []
    alike: list[Layer] = []
    while earlier and earlier[-1].units == (alike or earlier[-1:])[0].units:
        alike.append(earlier.pop())
        if alike[-1].weighted:
            break
    return alike
