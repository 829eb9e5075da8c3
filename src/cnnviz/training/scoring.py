"""Measuring a classifier on labelled pictures."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from cnnviz.errors import RunError
from cnnviz.progress import Listener, Meter, ignore
from cnnviz.training.examples import Examples
from cnnviz.training.ranks import Ranks


@dataclass(frozen=True)
class Score:
    loss: float
    targets: Tensor
    guesses: Tensor

    @property
    def accuracy(self) -> float:
        return int((self.targets == self.guesses).sum()) / len(self.targets)


@torch.no_grad()
def score(
    logits_of: Callable[[Tensor], Tensor],
    examples: Examples,
    batch: int,
    ranks: Ranks,
    listener: Listener = ignore,
) -> Score:
    own = ranks.share(torch.arange(len(examples)))
    batches = own.split(batch) if len(own) else ()
    meter = Meter(listener, "eval", len(own))
    loss = torch.zeros((), device=ranks.device)
    guesses = torch.zeros(len(examples), dtype=torch.long, device=ranks.device)
    for positions, (x, y) in zip(batches, examples.batches(batches, ranks.device), strict=True):
        logits = logits_of(x).float()
        loss += F.cross_entropy(logits, y, reduction="sum")
        guesses[positions] = logits.argmax(1)
        meter.advance(len(positions))
    if (loss := ranks.sum(loss)).isnan():
        raise RunError("The model gives NaN. Check its weights, or train with a lower --lr.")
    return Score(float(loss) / len(examples), examples.targets, ranks.sum(guesses).cpu())
