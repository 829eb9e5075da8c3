"""What each picture of a feature job shows.

A job's pictures are numbered, and a recipe's `units` holds those numbers. Usually they are the
units themselves; otherwise they count the facets of each unit, or the steps between two.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from cnnviz.errors import InputError
from cnnviz.results.recipe import Figures
from cnnviz.settings import FeatureSettings


@dataclass(frozen=True)
class Subject:
    weights: dict[int, float]  # by unit
    key: int  # which noise it starts from
    name: str  # for its file
    figures: Figures


def picture_numbers(settings: FeatureSettings, units: Sequence[int]) -> list[int]:
    if settings.mix or settings.interpolate:
        return list(range(settings.interpolate or 1))
    facets = settings.diversity or 1
    return [unit * facets + facet for unit in units for facet in range(facets)]


def subject_of(number: int, settings: FeatureSettings, count: int) -> Subject:
    """`count` is the layer's number of units."""
    subject = _subject(number, settings, len(str(count - 1)))
    if number < 0 or not all(0 <= unit < count for unit in subject.weights):
        raise InputError(f"The layer's units are 0-{count - 1}.")
    return subject


def _subject(number: int, settings: FeatureSettings, digits: int) -> Subject:
    if settings.mix:
        terms = "".join(
            f"{weight:+g}*{unit}".replace("1*", "", abs(weight) == 1)
            for unit, weight in settings.mix
        )
        spelled = terms.removeprefix("+") if len(settings.mix) <= 8 else "direction"
        return Subject(dict(settings.mix), 0, "mix", {"mix": spelled})
    if settings.interpolate:
        (first, second), share = settings.between, min(1, number / (settings.interpolate - 1))
        mix = f"{1 - share:.2g}*{first}+{share:.2g}*{second}"
        # The same noise keeps the shapes in place from one step to the next.
        name = f"{first}-to-{second}-{number:03}"
        return Subject({first: 1 - share, second: share}, first, name, {"mix": mix})
    unit, facet = divmod(number, settings.diversity or 1)
    if settings.diversity:
        name = f"{unit:0{digits}}-facet-{facet:02}"
        return Subject({unit: 1}, number, name, {"unit": unit, "facet": facet})
    return Subject({unit: 1}, unit, f"{unit:0{digits}}", {"unit": unit})
