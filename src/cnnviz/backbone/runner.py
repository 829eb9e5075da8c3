"""The one place that runs a network up to chosen layers. Every speed-up lives behind it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cnnviz.backbone.capture import Frozen, capture
from cnnviz.backbone.folding import FoldFinder
from cnnviz.backbone.kernels import has_native_bfloat16
from cnnviz.backbone.layers import Layer
from cnnviz.backbone.network import Network
from cnnviz.backbone.rewrites import Rewrites
from cnnviz.results.recipe import RunRecord
from cnnviz.settings import Precision
from cnnviz.version import __version__

# How far a rewritten pass may stray from the stock one, relative to the activations' norm.
# On a GPU, float32 convolutions round to TF32.
_TOLERANCE = {torch.bfloat16: 0.08, torch.float32: 0.01}
_SMALL_MODEL = 500_000  # parameters; below this, bfloat16 would cost digits and save no time


class Runner:
    """Maps pictures to the activations of `layers`, by name, with gradients to the pictures only.

    Rewrites are tried once against the stock model, and left out if they fail or disagree.
    """

    def __init__(
        self, net: Network, layers: Sequence[Layer], precision: Precision = "auto"
    ) -> None:
        self.net, self.layers = net, tuple(layers)
        self._frozen = Frozen(net.module, net.device)
        self._shape = torch.Size()
        dtypes = [torch.float32]
        large = net.layers.output.parameters > _SMALL_MODEL
        if precision == "auto" and large and net.device.type == "cpu" and has_native_bfloat16():
            dtypes.insert(0, torch.bfloat16)
        self._rewrites = self._first_faithful(dtypes)

    @property
    def dtype(self) -> torch.dtype | None:
        """What the fast path computes in; None if the model allows no rewrite."""
        return self._rewrites.dtype if self._rewrites else None

    def __call__(self, pictures: Tensor, softness: float = 0.0) -> dict[str, Tensor]:
        """The fast pass. With `softness` 0 its gradients are the true ones; see `gates`."""
        if self._rewrites is None:
            return capture(self._frozen, self.net.normalize(pictures), self.layers)
        if pictures.shape != self._shape:
            self._shape = pictures.shape
            self._rewrites.forget_kernels()
        self._rewrites.softness = softness
        return capture(self._frozen, self.net.normalize(pictures), self.layers, [self._rewrites])

    def stock(self, pictures: Tensor) -> dict[str, Tensor]:
        """The unmodified model's activations, for figures that we report."""
        with torch.no_grad():
            return capture(self._frozen, self.net.normalize(pictures), self.layers)

    def record(self) -> RunRecord:
        return RunRecord(
            device=self.net.device.type,
            dtype=str(self.dtype or torch.float32).removeprefix("torch."),
            threads=torch.get_num_threads(),
            versions={"cnnviz": __version__, "torch": str(torch.__version__)},
        )

    def _first_faithful(self, dtypes: Sequence[torch.dtype]) -> Rewrites | None:
        x = self.net.normalize(self.net.test_picture())
        finder = FoldFinder(self._frozen.weight_ids)
        with torch.no_grad():
            expected = capture(self._frozen, x.clone(), self.layers, [finder])
        for dtype in dtypes:
            rewrites = Rewrites(self._frozen.weight_ids, finder.folds(), dtype)
            try:
                with torch.no_grad():
                    found = capture(self._frozen, x.clone(), self.layers, [rewrites])
            except Exception:  # Whatever the model can't do in this form, it can in the stock one.
                continue
            if all(
                (found[name] - value).norm() <= _TOLERANCE[dtype] * value.norm()
                for name, value in expected.items()
            ):
                return rewrites
        return None
