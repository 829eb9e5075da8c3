"""What a checkpoint holds in place of code."""

from dataclasses import dataclass
from typing import Literal

from cnnviz.settings import MAX_CLASSES, MAX_SIZE, MAX_WIDTH, MIN_WIDTH, check_number

_SMALL_BELOW = 64


@dataclass(frozen=True, kw_only=True)
class Blueprint:
    architecture: str
    library: Literal["cnnviz", "torchvision", "timm"] = "cnnviz"
    input_shape: tuple[int, int, int]
    classes: int
    width: float = 1.0

    def __post_init__(self) -> None:
        for side in self.input_shape:
            check_number("each side of the input shape", side, 1, MAX_SIZE, whole=True)
        check_number("the number of classes", self.classes, 1, MAX_CLASSES, whole=True)
        check_number("width", self.width, MIN_WIDTH, MAX_WIDTH, whole=False)

    @property
    def channels(self) -> int:
        return self.input_shape[0]

    @property
    def size(self) -> tuple[int, int]:
        return self.input_shape[1:]

    @property
    def small(self) -> bool:
        """ImageNet's stems shrink a picture fourfold at once, which 32 px can't afford."""
        return min(self.size) < _SMALL_BELOW

    def scaled(self, units: int) -> int:
        return max(1, round(units * self.width))
