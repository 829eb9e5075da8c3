"""The one loop that optimizes every picture."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cnnviz.attribution.canvases import Canvas
from cnnviz.attribution.objectives import Objective, View
from cnnviz.attribution.optimizers import Optimizer
from cnnviz.attribution.transforms import Schedule, Transform, at
from cnnviz.backbone.machine import reusing_memory
from cnnviz.backbone.runner import Runner
from cnnviz.errors import RunError


@dataclass(frozen=True)
class Ascent:
    objective: Objective
    canvas: Canvas
    optimizer: Optimizer
    steps: int
    transforms: Sequence[Transform] = ()
    softness: Schedule = (0.0, 0.0)  # of the backward gates; 0 gives true gradients


@dataclass(frozen=True)
class Outcome:
    pictures: Tensor
    steps: int
    interrupted: bool
    importance: Tensor | None = None  # (N, 1, H, W) in [0, 1], if the canvas keeps count

    def finished(self) -> Tensor:
        """The pictures, for a caller with no use for unfinished ones: Ctrl-C is passed on."""
        if self.interrupted:
            raise KeyboardInterrupt
        return self.pictures


def ascend(runner: Runner, ascent: Ascent, on_step: Callable[[], None]) -> Outcome:
    """Ctrl-C ends the loop and keeps the pictures; the caller must pass the interruption on."""
    with reusing_memory(ascent.canvas.size):
        return _climb(runner, ascent, on_step)


def _climb(runner: Runner, ascent: Ascent, on_step: Callable[[], None]) -> Outcome:
    canvas, optimizer = ascent.canvas, ascent.optimizer
    steps, interrupted = 0, False
    try:
        while steps < ascent.steps and not optimizer.converged:
            fraction = steps / ascent.steps
            seen = pictures = canvas.render()
            for transform in ascent.transforms:
                seen = transform(seen, fraction)
            activations = runner(seen, at(ascent.softness, fraction))
            score = ascent.objective(View(runner.net, pictures, activations)).sum()
            if not score.requires_grad:
                raise RunError("No gradient reaches the picture. Does the model detach it?")
            (gradient,) = torch.autograd.grad(score, canvas.parameters, materialize_grads=True)
            del activations
            with torch.no_grad():
                optimizer.step(canvas, gradient, score.detach(), fraction)
                canvas.constrain()
            steps += 1
            on_step()
    except KeyboardInterrupt:
        interrupted = True
    with torch.no_grad():
        optimizer.finish(canvas)
        pictures = canvas.render().detach()
    if not pictures.isfinite().all():
        raise RunError("The gradient became NaN or infinite. Check the weights and the objective.")
    return Outcome(pictures.clamp(0, 1), steps, interrupted, canvas.importance())
