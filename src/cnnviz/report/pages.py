"""Turning the units' records into pages. Templates escape all text."""

import math
from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from cnnviz.evidence.census import Census
from cnnviz.report.study import Record, Study

# Each figure's name on the pages, and what it says.
FIGURES = {
    "over_data": (
        "Against the data",
        "The picture's peak over the data's highest, both from the data's mean. "
        "Far above 1, it shows more than any of those inputs does.",
    ),
    "warped": ("After warps", "The share of its gain over noise that survives turns and shifts."),
    "blurred": ("After blur", "The share that survives a blur. Near 0, it works by fine noise."),
    "agreement": ("Across seeds", "How alike earlier layers find three seeds' pictures, -1 to 1."),
    "likeness": ("Like real patches", "How alike they find the picture and the top real patches."),
    "real_likeness": ("Among real patches", "The same among those patches, for comparison."),
    "activation": ("Activation", "Of the saved picture, on the unmodified model."),
}
_USUALLY = ("edges and colours", "textures", "patterns", "parts", "objects")


def summary(study: Study, units: Sequence[Record], real: bool) -> Record:
    """A layer as the pages and `report.json` show it."""
    layer, dead = study.layer, [record["unit"] for record in units if record["dead"]]
    silent = [unit for unit in study.silent if unit not in dead] if real else None
    partner = {a: b for x in study.twins or () for a, b in (x["units"], x["units"][::-1])}
    quiet = set(silent or ())
    return {
        "layer": layer.name,
        "description": study.net.layers.describe(layer),
        "place": study.place,
        "count": layer.units,
        "field": layer.field and [span.size for span in layer.field],
        "before": [x.name for x in study.examiner.before],
        "dead": dead,
        "silent": silent,
        "duplicates": study.twins,
        "units": [
            x | {"silent": x["unit"] in quiet, "duplicate_of": partner.get(x["unit"])}
            for x in units
        ],
    }


def render(site: Record, censuses: Sequence[Census]) -> Iterator[tuple[str, bytes]]:
    """Each file's name and contents."""
    loader = PackageLoader("cnnviz.report")
    templates = Environment(
        loader=loader,
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["number"] = lambda value: "-" if value is None else f"{value:.3g}"
    layers = site["layers"]
    shown = {layer["layer"]: {x["unit"]: x for x in layer["units"]} for layer in layers}
    used = {key for layer in layers for x in layer["units"] for key in FIGURES if key in x}
    figures = {key: text for key, text in FIGURES.items() if key in used}
    templates.globals.update(site=site, shown=shown, figures=figures)

    def page(template: str, **values: Any) -> bytes:
        return templates.get_template(template).render(values).encode(errors="replace")

    for asset in ("style.css", "grid.js"):
        yield asset, files("cnnviz.report").joinpath("static", asset).read_bytes()
    for layer, census in zip(layers, censuses, strict=True):
        source = next((x for name in layer["before"] for x in layers if x["layer"] == name), None)
        yield f"{layer['place']}/index.html", page("layer.html", root="../../", layer=layer)
        units: list[Any] = [None, *layer["units"], None]
        for previous, unit, following in zip(units, units[1:], units[2:], strict=False):
            values = {"unit": unit, "previous": previous, "next": following, "source": source}
            values["histogram"] = _histogram(census, unit["unit"]) if site["data"] else None
            yield (
                f"{layer['place']}/{unit['unit']}.html",
                page("unit.html", root="../../", layer=layer, **values),
            )
    yield "health.html", page("health.html", root="")
    usually = [_USUALLY[math.ceil(3.7 * layer["depth"])] for layer in layers]
    yield "index.html", page("index.html", root="", usually=usually)


def _histogram(census: Census, unit: int) -> Record:
    """Heights are logarithmic, since most values of most units lie near 0."""
    counts, (low, high) = census.histogram[unit].tolist(), census.bounds[unit].tolist()
    top = math.log1p(max(counts))
    steps = "".join(f"V{100 - 100 * math.log1p(count) / top:.0f}h1" for count in counts)
    return {"path": f"M0 100{steps}V100z", "bins": len(counts), "low": low, "high": high}
