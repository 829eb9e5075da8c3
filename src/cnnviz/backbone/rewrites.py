"""The fast stand-ins for a model's torch calls."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from cnnviz.backbone.calls import Function, Interceptor, conv_arguments
from cnnviz.backbone.folding import BatchNorm
from cnnviz.backbone.gates import soft_max_pool, soft_relu
from cnnviz.backbone.kernels import FrozenConv

_RELUS = {F.relu, torch.relu, Tensor.relu}
_INPLACE_RELUS = {torch.relu_, Tensor.relu_}


class Rewrites(Interceptor):
    def __init__(
        self, weight_ids: set[int], folds: dict[Tensor, BatchNorm], dtype: torch.dtype
    ) -> None:
        super().__init__()
        self.dtype = dtype
        self.softness = 0.0
        self._weight_ids, self._folds = weight_ids, folds
        self._folded_means = {norm.running_mean for norm in folds.values()}
        self._convolutions: dict[tuple[Any, ...], FrozenConv] = {}
        self._cast_weights: dict[Tensor, Tensor] = {}

    def forget_kernels(self) -> None:
        """Kernels are prepared for one input shape, and are large."""
        self._convolutions.clear()

    def intercept(self, func: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if func is F.conv2d:
            return self._convolve(args, kwargs)
        if func is F.batch_norm and args[1] in self._folded_means:
            return args[0]
        if func is F.linear:
            return F.linear(*map(self._cast, args), **{k: self._cast(v) for k, v in kwargs.items()})
        if func is Tensor.view and len(args) > 1 and not isinstance(args[1], torch.dtype):
            return Tensor.reshape(*args)  # `view` refuses to flatten channels-last tensors
        if self.softness and func in _RELUS:
            return soft_relu(self.softness, *args, **kwargs)
        if self.softness and func in _INPLACE_RELUS:
            return soft_relu(self.softness, args[0], inplace=True)
        if self.softness and func is F.max_pool2d:
            return soft_max_pool(self.softness, *args, **kwargs)
        return func(*args, **kwargs)

    def _convolve(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
        x, weight, bias, geometry = conv_arguments(*args, **kwargs)
        key = (id(weight), id(bias), geometry, x.shape)
        if key not in self._convolutions:
            computed = any(id(w) not in self._weight_ids for w in (weight, bias) if w is not None)
            if weight in self._folds:
                weight, bias = self._folds[weight].fold(weight, bias)
            weight, bias = weight.to(self.dtype), None if bias is None else bias.to(self.dtype)
            padding = args[4] if len(args) > 4 else kwargs.get("padding")
            if computed or (padding == "same" and not all(k % 2 for k in weight.shape[2:])):
                g = geometry
                x = x.to(self.dtype)
                return F.conv2d(x, weight, bias, g.stride, padding or 0, g.dilation, g.groups)
            self._convolutions[key] = FrozenConv(weight, bias, geometry, x.shape)
        return self._convolutions[key](x.to(self.dtype))

    def _cast(self, tensor: Any) -> Any:
        if id(tensor) not in self._weight_ids:
            return None if tensor is None else tensor.to(self.dtype)
        if tensor not in self._cast_weights:
            self._cast_weights[tensor] = tensor.to(self.dtype)
        return self._cast_weights[tensor]
