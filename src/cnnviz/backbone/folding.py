"""Finding batch norms that can be folded into the convolution before them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from cnnviz.backbone.calls import Function, Interceptor, conv_arguments, tensors_in

# Through these, values reach Python, where they may send the next picture down another branch.
_LEAVE_TORCH = {
    getattr(Tensor, name)
    for name in ("__bool__", "__float__", "__int__", "__index__", "item", "tolist", "numpy")
}


@dataclass(frozen=True, eq=False)
class BatchNorm:
    running_mean: Tensor
    running_var: Tensor
    weight: Tensor | None = None
    bias: Tensor | None = None
    training: bool = False
    momentum: float = 0.1
    eps: float = 1e-5

    def fold(self, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor]:
        scale = torch.rsqrt(self.running_var + self.eps)
        if self.weight is not None:
            scale = scale * self.weight
        shift = ((0 if bias is None else bias) - self.running_mean) * scale
        return weight * scale.view(-1, 1, 1, 1), shift if self.bias is None else shift + self.bias


class FoldFinder(Interceptor):
    """Watches a pass for convolutions whose output goes to one batch norm and nowhere else."""

    def __init__(self, weight_ids: set[int]) -> None:
        super().__init__()
        self._weight_ids = weight_ids
        self._made_by: dict[Tensor, Tensor] = {}
        self._readers: defaultdict[Tensor, list[BatchNorm | None]] = defaultdict(list)
        self._uses = Counter[Tensor]()
        self.branches = False

    def intercept(self, func: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        self.branches |= func in _LEAVE_TORCH
        if not tensors_in(result) and func is not Tensor.__setitem__:
            return result
        inputs = tensors_in((args, kwargs))
        self._uses.update(inputs)
        constant = all(id(tensor) in self._weight_ids for tensor in inputs[1:])
        norm = BatchNorm(*args[1:], **kwargs) if func is F.batch_norm and constant else None
        for tensor in inputs:
            if tensor in self._made_by:
                self._readers[self._made_by[tensor]].append(norm)
        if func is F.conv2d and constant:
            self._made_by[result] = conv_arguments(*args, **kwargs)[1]
        return result

    def used_once(self, weight_id: int | None) -> bool:
        return [count for tensor, count in self._uses.items() if id(tensor) == weight_id] == [1]

    def folds(self) -> dict[Tensor, BatchNorm]:
        """Batch norms by the weight of their convolution."""
        return {
            weight: norm
            for weight, (norm, *others) in self._readers.items()
            if norm and not (norm.training or others or self.branches)
            if self._uses[weight] == self._uses[norm.running_mean] == 1
        }
