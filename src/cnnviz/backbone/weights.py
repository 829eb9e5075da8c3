"""Reading weight files without running code from them, and fitting them to a module."""

import argparse
import hashlib
import pickle
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path, PosixPath, PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from cnnviz.errors import InputError, first_line
from cnnviz.files import sha256

State = dict[str, Tensor]
EXTRA = "cnnviz."  # starts the names of a checkpoint's tensors that are not weights

_HOW_TO_SAVE = "Save the weights with torch.save(model.state_dict(), path)."
_WRAPPER_KEYS = ("state_dict", "model_state_dict", "model", "model_state", "net", "weights")
_NUMPY: list[Any] = [value.__reduce__()[0] for value in (np.float64(0), np.zeros(1))]
# Real checkpoints often hold these beside the weights.
_HARMLESS: list[Any] = [
    argparse.Namespace,
    PosixPath,
    PurePosixPath,
    (PureWindowsPath, "pathlib.WindowsPath"),
    torch.torch_version.TorchVersion,
    np.dtype,
    np.ndarray,
    *((f, f"numpy.{core}.multiarray.{f.__name__}") for f in _NUMPY for core in ("core", "_core")),
    *{type(np.dtype(code)) for code in "?bhilqBHILQefd"},
]


def read_weights(path: Path) -> State:
    """Tensors are mapped, not read, so layers that a job never reaches cost nothing."""
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the weights. Run `git lfs pull`.")
    try:
        loaded = load_file(path) if start[8:9] == b"{" else _unpickle(path)
    except InputError:
        raise
    except Exception as error:  # Damaged files raise many unrelated types.
        unsafe = re.search(r"GLOBAL (\S+)", str(error))
        if isinstance(error, pickle.UnpicklingError) and unsafe:
            raise InputError(
                f"{path} holds a pickled {unsafe[1]}, which could run code. {_HOW_TO_SAVE}"
            ) from error
        raise InputError(
            f"{path} is cut off, or is neither safetensors nor a PyTorch state dict. {_HOW_TO_SAVE}"
        ) from error
    states = _states_in(loaded)
    if len(states) > 1:
        raise InputError(f"{path} holds several sets of weights. {_HOW_TO_SAVE}")
    if not states:
        raise InputError(f"{path} holds no state dict. {_HOW_TO_SAVE}")
    weights = {name: tensor for name, tensor in states[0].items() if not name.startswith(EXTRA)}
    return {name.replace("_orig_mod.", ""): tensor for name, tensor in weights.items()}


def _states_in(loaded: object) -> list[State]:
    """The state dict under a usual key, or else every one that isn't an optimizer's."""
    if not isinstance(loaded, Mapping) or "param_groups" in loaded:
        return []
    for key in _WRAPPER_KEYS:
        if isinstance(loaded.get(key), Mapping):
            return _states_in(loaded[key])
    inner = [state for value in loaded.values() for state in _states_in(value)]
    own = {str(key): value for key, value in loaded.items() if isinstance(value, Tensor)}
    return inner or ([own] if own else [])


def _unpickle(path: Path) -> object:
    if zipped := zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            names = {Path(name).name for name in archive.namelist()}
        if names & {"constants.pkl", "archive_format"}:
            raise InputError(f"{path} is a TorchScript or exported program. {_HOW_TO_SAVE}")
    with torch.serialization.safe_globals(_HARMLESS):
        return torch.load(path, map_location="cpu", weights_only=True, mmap=zipped)


def strip_prefix(state: State, module: nn.Module) -> State:
    """Without what DataParallel or Lightning put before the names: `module.`, `model.`, ...

    Tensors beside that prefix, such as a loss's class weights, are not the model's.
    """
    expected = module.state_dict().keys()
    if not any("module" in name.split(".") for name in expected):
        state = {re.sub(r"(?<![^.])module\.", "", name): x for name, x in state.items()}
    first = next(iter(expected), "")
    prefixes = [name.removesuffix(first) for name in state if name.endswith(f".{first}")]
    if first in state or not (len(prefixes) == 1 or "model." in prefixes):
        return state
    prefix = "model." if "model." in prefixes else prefixes[0]
    return {name.removeprefix(prefix): x for name, x in state.items() if name.startswith(prefix)}


def fit_weights(module: nn.Module, state: State, file: str) -> None:
    """Load strictly, and name what does not fit."""
    expected = module.state_dict()
    # Older files lack this counter, which plays no part in eval mode.
    counters = {name: torch.tensor(0) for name in expected if name.endswith("num_batches_tracked")}
    state = counters | strip_prefix(state, module)
    problems = {
        "missing": [name for name in expected if name not in state],
        "not in the model": [name for name in state if name not in expected],
        "of another shape": [
            f"{name} {list(state[name].shape)} for {list(tensor.shape)}"
            for name, tensor in expected.items()
            if name in state and not nn.parameter.is_lazy(tensor)
            if state[name].shape != tensor.shape
        ],
    }
    found = [f"{len(names)} {what} ({names[0]})" for what, names in problems.items() if names]
    if found:
        raise InputError(
            f"The tensors in {file} do not fit the model: {'; '.join(found)}. "
            "Check that --model is the architecture that was trained."
        )
    try:
        module.load_state_dict(state, assign=any(tensor.is_meta for tensor in expected.values()))
    except RuntimeError as error:
        raise InputError(f"Can't load {file}: {first_line(error)}.") from error


def file_digest(path: Path) -> str:
    """The Hub's cache names each file by its SHA-256, which saves reading it."""
    target = path.resolve()
    named = target.parent.name == "blobs" and re.fullmatch(r"[0-9a-f]{64}", target.name)
    return target.name if named else sha256(path)


def module_digest(module: nn.Module) -> str:
    """Of the weights, and of the kinds of module that they sit in."""
    digest = hashlib.sha256(" ".join(type(m).__name__ for m in module.modules()).encode())
    for tensor in module.state_dict().values():
        if isinstance(tensor, Tensor) and not nn.parameter.is_lazy(tensor):
            digest.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def count_edits(module: nn.Module) -> int:
    """Changes when a weight is edited in place or replaced, and reads none of them."""
    return sum(id(w) + (0 if w.is_inference() else w._version) for w in module.parameters())
