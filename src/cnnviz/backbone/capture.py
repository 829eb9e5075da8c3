"""Running a module up to chosen layers, and leaving it as it was."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import disable_saved_tensors_hooks

from cnnviz.backbone.calls import SQUASHERS, Function, Interceptor, tensors_in
from cnnviz.backbone.layers import Layer
from cnnviz.errors import RunError

Hook = Callable[[nn.Module, Any, Any], Any]


class Frozen:
    """A module in eval mode, with float32 weights on `device` that need no gradient.

    All of that holds during a call only; nothing about the module changes for good.
    """

    def __init__(self, module: nn.Module, device: torch.device) -> None:
        self.module = module
        self._training = [m for m in module.modules() if m.training]
        # A module that is still in use may update its buffers as it runs, so it gets copies.
        in_use = bool(self._training) or any(w.requires_grad for w in module.parameters())
        self._stand_ins: dict[str, Tensor] = {}
        self.ids: dict[str, int] = {}  # of the tensors that a call runs with
        for name, tensor in chain(module.named_parameters(), module.named_buffers()):
            dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
            copy = in_use and not isinstance(tensor, nn.Parameter)
            if copy or tensor.requires_grad or tensor.dtype != dtype or tensor.device != device:
                tensor = self._stand_ins[name] = tensor.detach().to(device, dtype, copy=copy)
            self.ids[name] = id(tensor)
        self.weight_ids = set(self.ids.values())

    def __call__(
        self,
        x: Tensor,
        hooks: Iterable[tuple[nn.Module, Hook]],
        interceptors: Iterable[Interceptor] = (),
    ) -> Any:
        with ExitStack() as undo:
            # Checkpointing would run the module again during the backward pass, outside this call.
            undo.enter_context(disable_saved_tensors_hooks("Turn gradient checkpointing off"))
            for module in self._training:
                undo.callback(setattr, module, "training", True)
                module.training = False
            for module, hook in hooks:
                undo.enter_context(module.register_forward_hook(hook))
            if self._stand_ins:
                return torch.func.functional_call(
                    _Intercepted(self.module, interceptors),
                    {f"module.{name}": tensor for name, tensor in self._stand_ins.items()},
                    (x,),
                )
            return _Intercepted(self.module, interceptors)(x)


class _Intercepted(nn.Module):
    """Keeps the swapping of weights out of the interceptors' sight."""

    def __init__(self, module: nn.Module, interceptors: Iterable[Interceptor]) -> None:
        super().__init__()
        self.module, self.interceptors = module, interceptors

    def forward(self, x: Tensor) -> Any:
        with ExitStack() as stack:
            for interceptor in self.interceptors:
                stack.enter_context(interceptor)
            return self.module(x)


class _AllReached(BaseException):
    """Ends the pass at the deepest layer. A model's own `except Exception` lets it through."""


class _Logits(Interceptor):
    """Remembers what went into each softmax or sigmoid."""

    def __init__(self) -> None:
        super().__init__()
        self.behind: dict[Tensor, Tensor] = {}

    def intercept(self, func: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        if func in SQUASHERS:
            self.behind[result] = tensors_in((args, kwargs))[0]
        elif args and isinstance(args[0], Tensor) and args[0] in self.behind:
            self.behind.update(dict.fromkeys(tensors_in(result), self.behind[args[0]]))
        return result


def capture(
    frozen: Frozen,
    x: Tensor,
    layers: Sequence[Layer],
    interceptors: Sequence[Interceptor] = (),
    source: Layer | None = None,
) -> dict[str, Tensor]:
    """Each layer's output as (pictures, units, *positions), by the layer's name.

    Gradients can be taken with respect to the output of `source`, which is one of the layers.
    """
    wanted = {(layer.path, layer.call): layer for layer in layers}
    found: dict[str, Tensor] = {}
    calls = Counter[str]()
    logits = _Logits()

    def keep(path: str, module: nn.Module, inputs: Any, output: Any) -> Any:
        layer = wanted.get((path, calls[path]))
        calls[path] += 1
        if layer is None:
            return None
        tensor = tensors_in(output)[layer.leaf]
        found[layer.name] = _units_first(
            logits.behind[tensor] if layer.squashed else tensor, layer, len(x)
        )
        if layer is source and isinstance(output, Tensor):
            start = found[layer.name] = found[layer.name].detach().requires_grad_()
            output = (start.movedim(1, -1) if layer.units_last else start).reshape(output.shape)
        if len(found) == len(wanted):
            raise _AllReached
        # The model goes on with a copy, which an in-place ReLU or += may overwrite.
        if isinstance(output, Tensor):
            return output.clone()
        found[layer.name] = found[layer.name].clone()
        return None

    paths = {layer.path for layer in layers}
    hooks = [(frozen.module.get_submodule(path), partial(keep, path)) for path in paths]
    if any(layer.squashed for layer in layers):
        interceptors = [*interceptors, logits]
    try:
        if wanted:
            frozen(x, hooks, interceptors)
    except _AllReached:
        pass
    if missed := [layer.name for layer in layers if layer.name not in found]:
        raise RunError(f"The model did not run {missed[0]} on this picture. Choose another layer.")
    return found


def _units_first(tensor: Tensor, layer: Layer, count: int) -> Tensor:
    if len(layer.shape) == 1:
        return tensor.reshape(count, -1)
    return tensor.movedim(-1, 1) if layer.units_last else tensor
