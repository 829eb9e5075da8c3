"""Receptive fields: which input pixels a neuron can see."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Span:
    """Along one axis, neuron `i` sees the pixels from `i * jump + first` to `i * jump + last`."""

    first: int = 0
    last: int = 0
    jump: int = 1

    @property
    def size(self) -> int:
        return self.last - self.first + 1

    def pixels(self, index: int, length: int) -> slice:
        start = index * self.jump
        return slice(max(0, start + self.first), min(length, start + self.last + 1))


Field = tuple[Span, Span]  # rows, columns


def after_window(
    field: Field,
    kernel: Sequence[int] = (1, 1),
    stride: Sequence[int] = (1, 1),
    padding: Sequence[int] = (0, 0),
    dilation: Sequence[int] = (1, 1),
) -> Field:
    """The field behind a convolution or a pooling."""
    rows, columns = (
        Span(span.first - p * span.jump, span.last + (d * (k - 1) - p) * span.jump, span.jump * s)
        for span, k, s, p, d in zip(field, kernel, stride, padding, dilation, strict=True)
    )
    return rows, columns


def union(fields: Iterable[Field]) -> Field:
    """The field where branches meet."""
    rows, columns = (
        Span(min(s.first for s in spans), max(s.last for s in spans), spans[0].jump)
        for spans in zip(*fields, strict=True)
    )
    return rows, columns
