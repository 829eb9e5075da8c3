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

_HOW_TO_SAVE = "Save the weights with torch.save(model.state_dict(), path)."
_WRAPPER_KEYS = ("state_dict", "model_state_dict", "model", "model_state", "net", "weights")
_NUMPY_SCALAR = np.float64(0).__reduce__()[0]
# Real checkpoints often hold these beside the weights.
_HARMLESS: list[Any] = [
    argparse.Namespace,
    PosixPath,
    PurePosixPath,
    (PureWindowsPath, "pathlib.WindowsPath"),
    np.dtype,
    (_NUMPY_SCALAR, "numpy.core.multiarray.scalar"),
    (_NUMPY_SCALAR, "numpy._core.multiarray.scalar"),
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
    while isinstance(loaded, Mapping):
        key = next((k for k in _WRAPPER_KEYS if isinstance(loaded.get(k), Mapping)), None)
        if key is None:
            if state := {str(k): v for k, v in loaded.items() if isinstance(v, Tensor)}:
                return {name.replace("_orig_mod.", ""): tensor for name, tensor in state.items()}
            break
        loaded = loaded[key]
    raise InputError(f"{path} holds no state dict. {_HOW_TO_SAVE}")


def _unpickle(path: Path) -> object:
    if zipped := zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            names = {Path(name).name for name in archive.namelist()}
        if names & {"constants.pkl", "archive_format"}:
            raise InputError(f"{path} is a TorchScript or exported program. {_HOW_TO_SAVE}")
    with torch.serialization.safe_globals(_HARMLESS):
        return torch.load(path, map_location="cpu", weights_only=True, mmap=zipped)


def strip_prefix(state: State, module: nn.Module) -> State:
    """Without what DataParallel or Lightning put before every name: `module.`, `model.`, ..."""
    expected = module.state_dict().keys()
    stripped = state
    while not stripped.keys() & expected:
        heads = {name.partition(".")[0] for name in stripped}
        if len(heads) != 1 or not all("." in name for name in stripped):
            return state
        stripped = {name.partition(".")[2]: tensor for name, tensor in stripped.items()}
    return stripped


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
    digest = hashlib.sha256()
    for tensor in module.state_dict().values():
        if isinstance(tensor, Tensor) and not nn.parameter.is_lazy(tensor):
            digest.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
