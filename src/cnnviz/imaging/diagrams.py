"""Grids of numbers side by side, as on a blackboard."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

_HEIGHT, _GAP, _LINE = 26, 22, 18
_INK, _FAINT_INK, _RULE = "#1b1b1b", "#999999", "#b8b8b8"
_POSITIVE, _NEGATIVE, _MARK = (255, 173, 150), (158, 190, 255), "#c2185b"

Box = tuple[int, int, int, int]  # top, left, height, width


@dataclass(frozen=True)
class Grid:
    title: str
    values: Tensor  # (H, W)
    real: Box | None = None  # what lies outside is padding
    marked: Box | None = None
    known: int | None = None  # how many cells are filled in so far


def spell(value: float) -> str:
    return (
        f"{value + 0:.0f}"
        if value == round(value) and abs(value) < 1e6
        else f"{value:.{3 if abs(value) < 10 else 5}g}"
    )


def draw_grid(grid: Grid) -> Image.Image:
    font, rows = ImageFont.load_default(13), grid.values.tolist()
    step = max(_HEIGHT, 8 + round(max(font.getlength(spell(x)) for row in rows for x in row)))
    top = _LINE if grid.title else 0
    width = max(step * len(rows[0]) + 2, round(font.getlength(grid.title)))
    image = Image.new("RGB", (width, top + _HEIGHT * len(rows) + 2), "white")
    draw, scale = ImageDraw.Draw(image), float(grid.values.abs().max()) or 1
    draw.text((0, 0), grid.title, _INK, font)

    def corners(y: int, x: int, height: int = 1, width: int = 1) -> tuple[int, int, int, int]:
        return x * step, top + y * _HEIGHT, (x + width) * step, top + (y + height) * _HEIGHT

    first, left, height, width = grid.real or (0, 0, len(rows), len(rows[0]))
    for y, row in enumerate(rows):
        for x, value in enumerate(row):
            padding = not (0 <= y - first < height and 0 <= x - left < width)
            known = grid.known is None or y * len(row) + x < grid.known
            share, tint = known * abs(value) / scale, _POSITIVE if value > 0 else _NEGATIVE
            fill = tuple(round(255 + share * (part - 255)) for part in tint)
            draw.rectangle(corners(y, x), "#eeeeee" if padding else fill, _RULE)
            centre = ((x + 0.5) * step, top + (y + 0.5) * _HEIGHT)
            draw.text(centre, spell(value) * known, _FAINT_INK if padding else _INK, font, "mm")
    if grid.marked:
        draw.rectangle(corners(*grid.marked), outline=_MARK, width=3)
    return image


def blackboard(columns: Sequence[Sequence[Grid]], lines: Sequence[str], room: int) -> Image.Image:
    """Columns of grids above lines of text, for which `room` characters are kept free."""
    drawn = [[draw_grid(grid) for grid in column] for column in columns]
    widths = [max(image.width for image in column) + _GAP for column in drawn]
    width = max(720, _GAP + sum(widths))
    bottom = _GAP + max(sum(image.height + _GAP for image in column) for column in drawn)
    across = (width - 2 * _GAP) // 7
    wrapped = [part for line in lines for part in textwrap.wrap(line, across)]
    height = bottom + _LINE * (len(lines) + room * 5 // (4 * across) + 1)
    board, x = Image.new("RGB", (width, height), "white"), _GAP
    for column, step in zip(drawn, widths, strict=True):
        y = _GAP
        for image in column:
            board.paste(image, (x, y))
            y += image.height + _GAP
        x += step
    draw, font = ImageDraw.Draw(board), ImageFont.load_default(13)
    for number, line in enumerate(wrapped):
        draw.text((_GAP, bottom + number * _LINE), line, _INK, font)
    return board
