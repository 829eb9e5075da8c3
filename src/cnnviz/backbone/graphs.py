"""Replaying a small pass as a CUDA graph, where launching its kernels takes longer than they do."""

from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

Pass = Callable[[Tensor], dict[str, Tensor]]

_MOST_VALUES = 3 * 16 * 224 * 224  # larger passes keep the GPU busy anyway
_WORTH_AFTER = 4  # passes; recording costs about as many


class Graphs:
    """A graph's outputs are overwritten by its next pass, so it serves only the ascent loop."""

    def __init__(self, run: Pass) -> None:
        self._run = run
        self._calls = Counter[object]()
        self._recorded: dict[object, Pass] = {}

    @staticmethod
    def suit(pictures: Tensor) -> bool:
        wanted = pictures.requires_grad and torch.is_grad_enabled()
        return wanted and pictures.is_cuda and pictures.numel() <= _MOST_VALUES

    def forget(self) -> None:
        self._calls.clear()
        self._recorded.clear()

    def __call__(self, pictures: Tensor, variant: object) -> dict[str, Tensor]:
        self._calls[variant] += 1
        if self._calls[variant] == _WORTH_AFTER:
            self._recorded[variant] = self._record(pictures.detach())
        return self._recorded.get(variant, self._run)(pictures)

    def _record(self, pictures: Tensor) -> Pass:
        """The graph, if it gives what the plain pass gives on another input; else that pass."""
        sample, other = pictures.clone().requires_grad_(), pictures.flip(3).requires_grad_()
        try:
            with torch.cuda.device(pictures.device.index if pictures.is_cuda else -1):
                graphed: Pass = torch.cuda.make_graphed_callables(self._run, (sample,))  # type: ignore[assignment]
            expected, found = (_gradient(run, other) for run in (self._run, graphed))
        except RuntimeError:  # The model does something that a graph can't hold.
            return self._run
        return graphed if (found - expected).norm() <= 0.05 * expected.norm() else self._run


def _gradient(run: Pass, pictures: Tensor) -> Tensor:
    energy = torch.stack([x.float().square().mean() for x in run(pictures).values()]).sum()
    return torch.autograd.grad(energy, pictures)[0].clone()
