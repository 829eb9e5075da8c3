"""What a running job tells its caller. The library itself never prints."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Note:
    """A choice made for the user, such as the layer that a name resolved to."""

    text: str


@dataclass(frozen=True)
class Progress:
    """`fraction` of the job is done, weighted by the time that each step should take."""

    task: str
    fraction: float
    detail: str = ""


Listener = Callable[[Note | Progress], None]


def ignore(event: Note | Progress) -> None:
    """The default listener."""


class Meter:
    """Turns work done into `Progress` records."""

    def __init__(self, listener: Listener, task: str, total: float) -> None:
        self._listener, self._task, self._total = listener, task, total
        self._done = 0.0

    def advance(self, work: float = 1.0) -> None:
        self._done += work
        self._listener(Progress(self._task, min(1.0, self._done / self._total)))
