"""Following a picture through a model's torch calls, to learn what each tensor means."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.nn import functional as F

from cnnviz.backbone.calls import SQUASHERS, Function, Interceptor, conv_arguments, pair, tensors_in
from cnnviz.backbone.receptive import Field, Span, after_window, union

# By name, since most exist as a function of torch, of F and of Tensor.
_POOLS = {"max_pool2d", "max_pool2d_with_indices", "avg_pool2d"}
_MIX_POSITIONS = {"group_norm", "instance_norm", "roll", "flip"}
_MOVE_AXES = {"permute", "transpose", "swapaxes", "movedim", "view", "reshape"}
_KEEP_ORDER = {
    *("view", "reshape", "squeeze", "unsqueeze", "flatten", "__getitem__", "contiguous", "clone"),
    *("float", "double", "to", "log", "exp", "clamp", "add"),
}
_LARGE_MATRIX = 8_000_000


@dataclass(frozen=True)
class Origin:
    """What is known of a tensor that depends on the picture."""

    depth: int  # calls since the picture
    unit_axis: int
    field: Field | None
    sides: tuple[int, ...]  # of the feature map that `field` describes
    squashed: bool = False  # a softmax or sigmoid, at most reshaped or rescaled since


class Tracer(Interceptor):
    def __init__(self, picture: Tensor) -> None:
        super().__init__()
        self.origins = {picture: Origin(0, 1, (Span(), Span()), picture.shape[2:])}

    def intercept(self, func: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        inputs = tensors_in((args, kwargs))
        large = func is F.linear and inputs[1].numel() > _LARGE_MATRIX
        if large and inputs[0].shape[-1] == inputs[1].shape[1]:
            # Only the shape matters, and VGG's 400 MB head then stays unread on disk.
            result = inputs[0].new_zeros(*inputs[0].shape[:-1], len(inputs[1]))
        else:
            result = func(*args, **kwargs)
        traced = [tensor for tensor in inputs if tensor in self.origins]
        for output in tensors_in(result) if traced else ():
            source = max(traced, key=Tensor.numel)
            origin, origins = self.origins[source], [self.origins[tensor] for tensor in traced]
            only_restated = len(traced) == 1 and output.numel() == source.numel()
            only_restated &= func.__name__ in _KEEP_ORDER
            self.origins[output] = Origin(
                max(known.depth for known in origins) + 1,
                _unit_axis(func, source, origin.unit_axis, output),
                *_field(func, args, kwargs, origins, output),
                squashed=func in SQUASHERS or (origin.squashed and only_restated),
            )
        return result


def _unit_axis(func: Function, source: Tensor, axis: int, output: Tensor) -> int:
    if func is F.linear:
        return output.ndim - 1
    if func.__name__.startswith("conv") or axis >= source.ndim:
        return 1
    if output.ndim == source.ndim and func.__name__ not in _MOVE_AXES:
        return axis
    same_size = [d for d in range(1, output.ndim) if output.shape[d] == source.shape[axis]]
    same_stride = [d for d in same_size if output.stride(d) == source.stride(axis)]
    return (same_stride or same_size or [1])[0]


def _field(
    func: Function,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    origins: Sequence[Origin],
    output: Tensor,
) -> tuple[Field | None, tuple[int, ...]]:
    fields, sides = [origin.field for origin in origins if origin.field], output.shape[2:]
    if len(fields) < len(origins) or func.__name__ in _MIX_POSITIONS or output.ndim != 4:
        return None, sides
    field = union(fields)
    if func is F.conv2d:
        _, weight, _, g = conv_arguments(*args, **kwargs)
        return after_window(field, weight.shape[2:], g.stride, g.padding, g.dilation), sides
    if func.__name__ in _POOLS:
        names = ["input", "kernel_size", "stride", "padding"]
        names += [] if func is F.avg_pool2d else ["dilation"]
        given = dict(zip(names, args, strict=False)) | kwargs
        kernel = given["kernel_size"]
        window = (given.get("stride") or kernel, given.get("padding", 0), given.get("dilation", 1))
        return after_window(field, *map(pair, (kernel, *window))), sides
    if func is F.pad:
        margins = [*(args[1] if len(args) > 1 else kwargs["pad"]), 0, 0]
        return after_window(field, padding=(margins[2], margins[0])), sides
    if origins[0].sides in (sides, output.shape[1:3]) and not func.__name__.startswith("conv"):
        return field, origins[0].sides
    return None, sides
