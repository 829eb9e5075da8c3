"""`maximize`: pictures for an objective of the user's own."""

import hashlib
from dataclasses import asdict, dataclass, replace

import torch
from torch import Tensor

from cnnviz.attribution.objectives import Objective, Score, View, as_objective
from cnnviz.attribution.priors import Synthesizer, picture_size
from cnnviz.backbone.layers import Layer
from cnnviz.backbone.loading import Model, as_network
from cnnviz.backbone.machine import own_state, pass_memory, require_memory
from cnnviz.backbone.network import Network
from cnnviz.errors import InputError
from cnnviz.imaging.pixels import to_image, to_tensor
from cnnviz.progress import Listener, Meter, ignore
from cnnviz.results.picture import Picture
from cnnviz.results.recipe import Recipe
from cnnviz.results.result import Interrupted, Result
from cnnviz.settings import MAX_BATCH, Precision, Prior, SynthesisSettings, check_number


@own_state()
def maximize(
    model: Model,
    objective: Score,
    *,
    batch: int = 1,
    prior: Prior = SynthesisSettings.prior,
    size: int | None = SynthesisSettings.size,
    steps: int | None = SynthesisSettings.steps,
    seed: int = SynthesisSettings.seed,
    precision: Precision = SynthesisSettings.precision,
    device: str | None = None,
    listener: Listener = ignore,
) -> Result:
    """`batch` pictures that raise `objective`: an `Objective`, or any callable on a `View`."""
    settings = SynthesisSettings(
        prior=prior, size=size, steps=steps, seed=seed, precision=precision
    )
    check_number("batch", batch, 1, MAX_BATCH, whole=True)
    goal = as_objective(objective)
    net = as_network(model, device, listener)
    layers = _layers_read_by(goal, net, batch)
    synthesizer = Synthesizer(net, layers, settings, picture_size(net, layers, size))
    require_memory(batch * pass_memory(net, layers, synthesizer.feed), net.device)
    meter = Meter(listener, "maximize", synthesizer.steps)
    outcome = synthesizer(goal, range(batch), meter.advance)
    images = [to_image(picture) for picture in outcome.pictures]
    saved = torch.cat([to_tensor(image, net.channels) for image in images]).to(net.device)
    scores = synthesizer.measure(goal, saved).expand(batch).tolist()
    # Code has no identity that a recipe could hold, so the pixels tell two objectives apart.
    pixels = hashlib.sha256(b"".join(image.tobytes() for image in images)).hexdigest()
    recipe = Recipe(
        job="maximize",
        model=net.record,
        settings=asdict(settings) | {"objective": goal.name, "batch": batch, "pixels": pixels},
        unfinished=outcome.interrupted,
        run=synthesizer.runner.record(),
    )
    pictures = [
        Picture(image, replace(recipe, units=(key,), figures={"score": score}), f"picture-{key}")
        for key, (image, score) in enumerate(zip(images, scores, strict=True))
    ]
    result = Result(tuple(pictures), f"{net.name}: {goal.name}", unfinished=outcome.interrupted)
    if outcome.interrupted:
        raise Interrupted(result)
    return result


@dataclass(frozen=True)
class _RecordingView(View):
    """Runs the network to each layer as it is asked for."""

    def raw(self, layer: str) -> Tensor:
        found = self.net.layers[layer]
        if found.name not in self.activations:
            maps = self.net.activations(self.picture[:1], [found])
            self.activations[found.name] = maps[found.name].expand(len(self.picture), *found.shape)
        return self.activations[found.name]


def _layers_read_by(objective: Objective, net: Network, batch: int) -> list[Layer]:
    """A dry run, which also refuses a bad layer or unit before any ascent."""
    view = _RecordingView(net, net.test_picture().expand(batch, -1, -1, -1), {})
    score = objective(view)
    if not isinstance(score, Tensor) or score.shape not in ((), (1,), (batch,)):
        raise InputError("An objective returns a tensor: one number, or one for each picture.")
    return [net.layers[name] for name in view.activations]
