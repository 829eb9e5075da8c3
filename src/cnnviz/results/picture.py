"""One picture with its recipe, and the labelled sheet of several."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from PIL import Image

from cnnviz.imaging.sheets import make_sheet
from cnnviz.results.recipe import Figures, Recipe


@dataclass(frozen=True)
class Order:
    """A picture that is yet to be made."""

    recipe: Recipe
    stem: str  # its file's name in a folder


@dataclass(frozen=True)
class Picture:
    image: Image.Image
    recipe: Recipe
    stem: str
    path: Path | None = None
    skipped: bool = False  # it was in the folder already

    @property
    def figures(self) -> Figures:
        return self.recipe.figures | ({"unfinished": True} if self.recipe.unfinished else {})

    @property
    def caption(self) -> list[str]:
        figures = self.figures
        name = self.stem
        if "label" in figures and figures["label"] != str(figures["unit"]):
            name = f"{figures['unit']} {figures['label']}"
        elif "unit" in figures:
            name = f"{'class' if 'confidence' in figures else 'unit'} {figures['unit']}"
        details = [flag for flag in ("dead", "stalled", "unfinished") if figures.get(flag)]
        details += [
            f"{key} {figures[key]:.3g}" for key in ("activation", "score") if key in figures
        ]
        sure = [f"confidence {figures['confidence']:.3f}"] if "confidence" in figures else []
        return [name, ", ".join(details), *sure]


def sheet_recipe(recipes: Sequence[Recipe]) -> Recipe:
    runs = [recipe.run for recipe in recipes if recipe.run]
    slots = tuple(slot for run in runs for slot in run.slots)
    return replace(
        recipes[0],
        units=tuple(unit for recipe in recipes for unit in recipe.units),
        sheet=True,
        run=replace(runs[0], slots=slots) if runs else None,
        figures={},
    )


def sheet_of(pictures: Sequence[Picture], title: str) -> Picture:
    image = make_sheet([p.image for p in pictures], [p.caption for p in pictures], title)
    return Picture(image, sheet_recipe([picture.recipe for picture in pictures]), "sheet")
