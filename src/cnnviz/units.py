"""Lists of units, as people type them."""

import operator
import re
from collections.abc import Iterable, Iterator

from cnnviz.errors import InputError

Units = int | str | Iterable[int]


def parse_units(units: Units, count: int, layer: str) -> list[int]:
    """`7`, `0-15`, `3,7,42`, `all` or integers, as distinct indices in the order given."""
    chosen: dict[int, None] = {}
    for unit in _indices(units, count):
        if not 0 <= unit < count:
            raise InputError(f"{layer} has no unit {unit}. Its units are 0-{count - 1}.")
        chosen[unit] = None
    if not chosen:
        raise InputError("No units were given. Write 7, 0-15, 3,7,42 or all.")
    return list(chosen)


def _indices(units: Units, count: int) -> Iterator[int]:
    if isinstance(units, str):
        yield from _typed(units, count)
        return
    try:
        try:
            yield from map(operator.index, iter(units))  # type: ignore[arg-type]
        except TypeError:
            yield operator.index(units)  # type: ignore[arg-type]
    except TypeError:
        raise InputError(f"Units are whole numbers, not {units!r}.") from None


def _typed(text: str, count: int) -> Iterator[int]:
    if text.strip().lower() == "all":
        yield from range(count)
        return
    for part in re.sub(r"\s*[-\u2013]\s*", "-", text).replace(",", " ").split():
        match = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", part)
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise InputError(f"Can't read the units {text!r}. Write 7, 0-15, 3,7,42 or all.")
        yield from range(int(match[1]), int(match[2] or match[1]) + 1)
