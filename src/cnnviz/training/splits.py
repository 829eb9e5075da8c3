"""Dividing data into training, validation and test pictures, whatever the seed."""

import torch
from torch import Tensor

from cnnviz.backbone.weights import State
from cnnviz.errors import InputError
from cnnviz.progress import Listener, Note
from cnnviz.training.examples import Data, Examples

SEEN = "data.seen"  # in a checkpoint: the keys of the files that it was trained on
_HELD_OUT = 0.1
_MOST_FOR_VALIDATION = 3000


def divide(
    data: Data, seen: Tensor, listener: Listener
) -> tuple[Examples, Examples, Examples, State]:
    """`seen` is what the starting weights learned. Also returns what the checkpoint keeps."""
    parts = data.parts
    if "train" not in parts or len(parts["train"].targets.unique()) < 2:
        raise InputError("Training needs a training split with pictures of at least two classes.")
    learned, test = parts["train"], parts.get("test") or parts.get("val")
    missing = sorted(set(range(len(data.labels))) - set(learned.targets.tolist()))
    if missing and data.of_files:
        raise InputError(f"The class {data.labels[missing[0]]!r} has no training pictures.")
    if test is None:
        learned, test = learned.hold_out(_HELD_OUT, len(learned))
        test = test[~torch.isin(test.keys, seen)]
    else:
        copies = torch.isin(
            learned.keys, torch.cat([x.keys for x in parts.values() if x is not learned])
        )
        if copies.all():
            raise InputError("Every training picture is in the test or validation split too.")
        if copies.any():
            listener(
                Note(f"Left out: {int(copies.sum()):,} training picture(s) that are held out too.")
            )
        learned = learned[~copies]
    extras = {SEEN: torch.cat([seen, learned.keys]).unique()} if data.of_files else {}
    if "val" in parts and "test" in parts:
        validation = parts["val"]
    else:
        learned, validation = learned.hold_out(_HELD_OUT, _MOST_FOR_VALIDATION)
    counts = f"{len(learned):,} training, {len(validation):,} validation and {len(test):,} test"
    listener(Note(f"Data: {counts} pictures in {len(data.labels)} classes"))
    return learned, validation, test, extras
