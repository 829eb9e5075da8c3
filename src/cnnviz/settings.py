"""Every default and limit, written once. The CLI, the Python API and recipes read these.

`None` means that the value follows the model or the photo. This module imports no torch.
"""

from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Literal, get_args

from cnnviz.errors import InputError

Prior = Literal["natural", "l1", "none", "phase"]
Precision = Literal["auto", "float32"]
Augment = Literal["auto", "none", "shift", "warp", "mirror"]
UnitKind = Literal["filter", "neuron", "class"]

DEFAULT_MODEL = "vgg16"
DEFAULT_UNIT_COUNT = 16
MOST_CLASSES_BY_DEFAULT = 20
FILTER_SIZE = 128
TEXTURE_STEPS = (44, 76)  # for shallow and for deep feature maps
OBJECT_STEPS = 40  # for fully connected and output neurons
DREAM_SIZE = 1024
TOP_LABELS = 5
SHEET_UNITS = 64  # feature maps, kernels or heatmaps
OVERLAY_SIZE = 1024
METHODS = ("gradcam", "layercam", "gradient", "smoothgrad", "integrated", "occlusion")
CONVOLVE_SIZE = 512
POOL_SIZE = 2
KERNELS = {
    "edges": "-1 -1 -1; -1 8 -1; -1 -1 -1",
    "vertical": "-1 0 1; -2 0 2; -1 0 1",
    "horizontal": "-1 -2 -1; 0 0 0; 1 2 1",
    "blur": "1/9 1/9 1/9; 1/9 1/9 1/9; 1/9 1/9 1/9",
    "sharpen": "0 -1 0; -1 5 -1; 0 -1 0",
    "x": "1 -1 1; -1 1 -1; 1 -1 1",
}
DATA_PICTURES = 2000  # that a report or --evidence shows the model
EVIDENCE_SEEDS = 3
REPORT_UNITS = 24
WEIGHT_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".safetensors", ".pt2")

MAX_SIZE = 16_000
MAX_STEPS = 100_000
MAX_BATCH = 256
MAX_INPUT_PIXELS = 250_000_000
MAX_IDX_BYTES = 4_000_000_000
MAX_REPORT_UNITS = 100_000
MAX_CHECKPOINTS = 64
MAX_MATRIX_BYTES = 5_000_000
MAX_GIF_PIXELS = 400_000_000  # over all frames
MAX_CLASSES = 100_000
MIN_WIDTH, MAX_WIDTH = 0.01, 16


def check_number(name: str, value: object, low: float, high: float, *, whole: bool) -> None:
    if value is None:
        return
    if not isinstance(value, Integral if whole else Real) or not low <= float(value) <= high:
        kind = "a whole number" if whole else "a number"
        raise InputError(f"{name} must be {kind} from {low} to {high}, not {value!r}.")


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What all jobs share."""

    seed: int = 0
    precision: Precision = "auto"

    def __post_init__(self) -> None:
        for field in fields(self):
            if getattr(self, field.name) is None and field.default is not None:
                raise InputError(f"{field.name} can't be None. Its default is {field.default!r}.")
        check_number("seed", self.seed, 0, 2**32 - 1, whole=True)
        check_choice("precision", self.precision, get_args(Precision))


@dataclass(frozen=True, kw_only=True)
class PictureSettings(Settings):
    size: int | None = None
    steps: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("size", self.size, 1, MAX_SIZE, whole=True)
        check_number("steps", self.steps, 1, MAX_STEPS, whole=True)


@dataclass(frozen=True, kw_only=True)
class SynthesisSettings(PictureSettings):
    """Pictures made from noise."""

    prior: Prior = "natural"
    l1: float | None = None
    l2: float = 0.0
    tv: float = 0.0
    spectrum: tuple[float, ...] = ()  # for the prior phase: the data's amplitudes, or a 1/f law

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("prior", self.prior, get_args(Prior))
        for name in ("l1", "l2", "tv"):
            check_number(name, getattr(self, name), 0, 10**9, whole=False)
        for amplitude in self.spectrum:
            check_number("each amplitude", amplitude, 1e-12, 1e12, whole=False)
        if self.prior == "none" and self.l1:
            raise InputError("The prior none has no L1 term. Use the prior l1 or natural.")


@dataclass(frozen=True, kw_only=True)
class FeatureSettings(SynthesisSettings):
    kind: UnitKind = "filter"
    layer: str | None = None
    negative: bool = False
    mix: tuple[tuple[int, float], ...] = ()  # units and their weights, for one picture of the sum
    diversity: int | None = None
    interpolate: int | None = None
    between: tuple[int, ...] = ()  # the two units of an interpolation
    evidence: bool = False
    data: str | None = None  # the hash of the evidence's data

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("kind", self.kind, get_args(UnitKind))
        check_number("diversity", self.diversity, 2, 32, whole=True)
        check_number("interpolate", self.interpolate, 2, MAX_BATCH, whole=True)
        for _, weight in self.mix:
            check_number("each weight", weight, -1e9, 1e9, whole=False)
        if sum(map(bool, (self.mix, self.diversity, self.interpolate))) > 1:
            raise InputError("Give only one of a sum, a direction, diversity and interpolation.")
        if self.evidence and (self.mix or self.diversity or self.interpolate or self.negative):
            raise InputError("Evidence is for the plain picture of a single unit.")
        if len(self.between) != (2 if self.interpolate else 0):
            raise InputError("An interpolation takes exactly two units or classes.")


@dataclass(frozen=True, kw_only=True)
class InvertSettings(PictureSettings):
    steps: int = 120
    layer: str | None = None


@dataclass(frozen=True, kw_only=True)
class AccentSettings(PictureSettings):
    steps: int = 40
    layer: str | None = None
    unit: int = 0
    strength: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("strength", self.strength, 0, 100, whole=False)


@dataclass(frozen=True, kw_only=True)
class DreamSettings(PictureSettings):
    steps: int = 10
    layers: tuple[str, ...] = ()
    units: tuple[int, ...] = ()
    class_index: int | None = None
    octaves: int = 4
    octave_scale: float = 1.8
    strength: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("octaves", self.octaves, 1, 20, whole=True)
        check_number("octave scale", self.octave_scale, 1, 4, whole=False)
        check_number("strength", self.strength, 0, 100, whole=False)


@dataclass(frozen=True, kw_only=True)
class StyleSettings(PictureSettings):
    size: int = 512
    steps: int = 300
    tolerance: float = 0.06
    style_layers: tuple[str, ...] = ()
    content_layer: str | None = None
    content_weight: float = 0.1
    tv: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("tolerance", self.tolerance, 0, 1, whole=False)
        check_number("content weight", self.content_weight, 0, 10**6, whole=False)
        check_number("tv", self.tv, 0, 10**6, whole=False)


@dataclass(frozen=True, kw_only=True)
class ExplainSettings(PictureSettings):
    precision: Precision = "float32"  # bfloat16 would turn the gradients
    methods: tuple[str, ...] = METHODS[:1]
    layer: str | None = None
    units: tuple[int, ...] = ()  # none: each picture's strongest
    cam_layer: str | None = None
    crop: bool = False
    evidence: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("steps", self.steps, 1, 2048, whole=True)
        for method in self.methods or (None,):
            check_choice("method", method, METHODS)


@dataclass(frozen=True, kw_only=True)
class TrainSettings(Settings):
    epochs: int | None = None
    batch: int | None = None
    lr: float | None = None
    width: float = 1.0
    augment: Augment = "auto"
    freeze_until: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("epochs", self.epochs, 1, 10_000, whole=True)
        check_number("batch", self.batch, 2, 65_536, whole=True)
        check_number("lr", self.lr, 1e-9, 10, whole=False)
        check_number("width", self.width, MIN_WIDTH, MAX_WIDTH, whole=False)
        check_choice("augment", self.augment, get_args(Augment))


@dataclass(frozen=True)
class Usual:
    """How an architecture is trained unless the user says otherwise."""

    family: str  # its file in backbone/architectures
    epochs: int
    lr: float
    side: int = 224  # what larger pictures are scaled down to
    batch: int = 128
    fewest_steps: int = 400  # a small data set gets more epochs, up to ten times as many


FINE_TUNING = Usual("", epochs=3, lr=2e-4, batch=32, fewest_steps=60)
ARCHITECTURES = {
    "mlp": Usual("mlp", epochs=10, lr=2e-3, side=32),
    "lenet": Usual("lenet", epochs=8, lr=4e-3, side=32),
    "lenet5": Usual("lenet", epochs=15, lr=6e-3, side=32),
    "alexnet": Usual("alexnet", epochs=6, lr=1e-3),
    **{f"vgg{depth}": Usual("vgg", epochs=6, lr=2e-3) for depth in (11, 13, 16, 19)},
    "googlenet": Usual("googlenet", epochs=4, lr=4e-3),
    "resnet20": Usual("resnet", epochs=12, lr=1e-2, side=32),
    **{f"resnet{depth}": Usual("resnet", epochs=10, lr=4e-3) for depth in (18, 34, 50, 101, 152)},
}
