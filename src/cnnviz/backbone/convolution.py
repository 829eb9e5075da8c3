"""A frozen convolution, and the kernels for its gradient."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.grad import conv2d_input

from cnnviz.backbone.kernels import CHANNELS_LAST, Geometry, Kernel, best_kernel, direct


def _backward_kernel(weight: Tensor, g: Geometry, shape: Sequence[int]) -> Kernel:
    reach = [d * (k - 1) for d, k in zip(g.dilation, weight.shape[2:], strict=True)]
    padding = tuple(r - p for r, p in zip(reach, g.padding, strict=True))
    on_pixels = weight.shape[1] < 8 and weight.device.type == "cpu"
    if on_pixels and g.stride in ((1, 1), (2, 2)) and (g.dilation, g.groups) == ((1, 1), 1):
        return _to_pixels(weight, g, shape)
    if g.stride != (1, 1) or g.groups != 1 or min(padding) < 0:
        weight = weight.contiguous(memory_format=CHANNELS_LAST)
        return lambda gradient: conv2d_input(
            shape, weight, gradient, g.stride, g.padding, g.dilation, g.groups
        )
    # With stride 1 the gradient is itself a convolution, by the flipped weights.
    sides = [n + p - q for n, p, q in zip(shape[2:], g.padding, padding, strict=True)]
    return best_kernel(
        weight.flip(2, 3).transpose(0, 1),
        None,
        Geometry(padding=padding, dilation=g.dilation),
        (shape[0], len(weight), *sides),
    )


def _to_pixels(weight: Tensor, geometry: Geometry, shape: Sequence[int]) -> Kernel:
    """A first convolution's gradient, for a block of 2x2 pixels at a time.

    Three channels fill a fifth of a vector register, and the twelve of a block most of it.
    """
    stride, margins, sides = geometry.stride[0], [], []
    blocks = weight
    for axis, side, padding in zip((2, 3), shape[2:], geometry.padding, strict=True):
        taps = weight.shape[axis]
        before, after = max(0, (taps - 1 - padding) // stride), (1 + padding) // stride
        # The tap that joins each pixel of a block to each output near it; `taps` stands for none.
        tap = torch.arange(2)[:, None] + padding - stride * torch.arange(-before, after + 1)
        tap = tap.where((tap >= 0) & (tap < taps), taps).flatten()
        blocks = F.pad(blocks, (0, axis - 2, 0, 3 - axis)).index_select(axis, tap)
        sides.append((side + 2 * padding - taps) // stride + 1)
        needed = (math.ceil(side / 2) - 1) * (2 // stride) + after + 1
        margins.append((before, needed - sides[-1]))
    blocks = blocks.unflatten(3, (2, -1)).unflatten(2, (2, -1)).permute(1, 2, 4, 0, 3, 5)
    # The kernel pads both ends alike; what the far end needs beyond that is added by hand.
    (top, bottom), (left, right) = margins
    extra = (0, max(0, right - left), 0, max(0, bottom - top))
    convolve = direct(
        blocks.flatten(0, 2),
        None,
        Geometry((2 // stride,) * 2, (top, left)),
        (shape[0], len(weight), sides[0] + extra[3], sides[1] + extra[1]),
    )

    def backward(gradient: Tensor) -> Tensor:
        padded = F.pad(gradient, extra) if any(extra) else gradient
        return F.pixel_shuffle(convolve(padded).contiguous(), 2)[..., : shape[2], : shape[3]]

    return backward


class FrozenConv:
    """Keeps nothing for its backward pass, since its weights need no gradient."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        geometry: Geometry,
        shape: Sequence[int],
        keep: bool = True,
        backward_dtype: torch.dtype | None = None,
    ) -> None:
        """Unless `keep`, each kernel is prepared anew for each use, which saves its memory."""
        self.forward: Callable[[], Kernel] = partial(best_kernel, weight, bias, geometry, shape)
        dtype = self.backward_dtype = backward_dtype or weight.dtype
        self.backward = lambda: _backward_kernel(weight.to(dtype), geometry, shape)
        if keep:
            self.forward, self.backward = cache(self.forward), cache(self.backward)

    def __call__(self, x: Tensor) -> Tensor:
        return _Linear.apply(x, self)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, conv: FrozenConv) -> Tensor:
        ctx.conv = conv
        return conv.forward()(x.contiguous(memory_format=CHANNELS_LAST))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        gradient = gradient.to(ctx.conv.backward_dtype).contiguous(memory_format=CHANNELS_LAST)
        return ctx.conv.backward()(gradient), None
