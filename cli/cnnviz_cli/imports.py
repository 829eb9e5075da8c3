"""Importing one file of a large package, without the rest."""

import importlib.util
import sys
from typing import Any

# Their `__init__` imports every model and torch's compiler, which takes longer than torch itself.
_HEAVY = ("torchvision", "torchvision.models", "timm", "timm.data")


def defer_model_zoos() -> None:
    """Each package's `__init__` then runs when a name from it is first used, if ever.

    This changes the whole process, so only the command does it, and only for our own models.
    """
    for name in _HEAVY:
        if name not in sys.modules:
            _defer(name)


def _defer(name: str) -> None:
    spec = importlib.util.find_spec(name)
    assert spec is not None and spec.loader is not None
    loader, package = spec.loader, importlib.util.module_from_spec(spec)

    def finish(attribute: str) -> Any:
        if attribute.startswith("__") and attribute not in ("__all__", "__version__"):
            raise AttributeError(attribute)  # tools such as `inspect` probe every module
        del package.__getattr__
        loader.exec_module(package)
        return getattr(package, attribute)

    package.__getattr__ = finish  # type: ignore[method-assign]
    sys.modules[name] = package
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, package)
