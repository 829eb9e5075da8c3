"""One convolution and pooling, and how to show their working."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from cnnviz.errors import InputError
from cnnviz.imaging.diagrams import Grid, blackboard, draw_grid, spell
from cnnviz.imaging.heatmaps import colour_bar, coloured, full_colour
from cnnviz.imaging.pixels import fit_size, to_image
from cnnviz.imaging.sheets import make_sheet
from cnnviz.settings import MAX_GIF_PIXELS

Margins = tuple[tuple[int, int], tuple[int, int]]  # before and after, for rows and for columns
_LARGEST_WORKED, _MOST_WORKED = 20, 8  # a side with its padding; channels or kernels
_TILE = 320


@dataclass(frozen=True)
class Worked:
    """As in a network, the kernel is not flipped."""

    input: Tensor  # (C, H, W)
    kernels: Tensor  # (K, C, h, w)
    biases: Tensor
    stride: tuple[int, ...]
    margins: Margins
    relu: bool
    pool: str | None
    pool_size: int

    @cached_property
    def padded(self) -> Tensor:
        return F.pad(self.input, (*self.margins[1], *self.margins[0]))

    @cached_property
    def maps(self) -> Tensor:
        if any(k > n for k, n in zip(self.kernels.shape[2:], self.padded.shape[1:], strict=True)):
            raise InputError("The kernel is larger than the input. Add --padding same.")
        maps = F.conv2d(self.padded, self.kernels, self.biases, self.stride)
        maps = maps.round(decimals=12) if maps.dtype == torch.float64 else maps
        return maps.relu() if self.relu else maps

    @cached_property
    def pooled(self) -> Tensor | None:
        if not self.pool:
            return None
        if min(self.maps.shape[1:]) < self.pool_size:
            raise InputError(f"The feature map is too small to pool by {self.pool_size}.")
        return (F.max_pool2d if self.pool == "max" else F.avg_pool2d)(self.maps, self.pool_size)

    @property
    def small(self) -> bool:
        few = max(self.kernels.shape[:2]) <= _MOST_WORKED
        return few and max(self.padded.shape[1:]) <= _LARGEST_WORKED

    def formulas(self) -> list[str]:
        lines = []
        for axis, name in enumerate(("height", "width")):
            before, after = self.margins[axis]
            padding = f"2*{before}" if before == after else f"{before} + {after}"
            n, k, out = (x.shape[axis - 2] for x in (self.input, self.kernels, self.maps))
            filled = f"floor(({n} + {padding} - {k}) / {self.stride[axis]}) + 1"
            lines.append(
                f"{name} = floor((input + 2*padding - kernel) / stride) + 1 = {filled} = {out}"
            )
        sizes = (
            f"Input {_size(self.input)}, {len(self.kernels)} kernel(s) of {_size(self.kernels[0])}"
        )
        lines.append(f"{sizes}: feature map {_size(self.maps)}")
        if self.pooled is not None:
            lines.append(f"{self.pool} pooling by {self.pool_size}: {_size(self.pooled)}")
        return lines

    def cells(self) -> list[tuple[int, ...]]:
        return list(product(*map(range, self.maps.shape)))

    def arithmetic(self, kernel: int, row: int, column: int) -> str:
        top, left, height, width = self._window(row, column)
        window = self.padded[:, top : top + height, left : left + width]
        pairs = zip(window.flatten().tolist(), self.kernels[kernel].flatten().tolist(), strict=True)
        terms = [f"{_factor(value)}*{_factor(weight)}" for value, weight in pairs]
        terms += [_factor(float(self.biases[kernel]))] * bool(self.biases[kernel])
        total = f"max(0, {' + '.join(terms)})" if self.relu else " + ".join(terms)
        result = _exact(float(self.maps[kernel, row, column]))
        return f"map {kernel} [{row}, {column}] = {total} = {result}"

    def in_words(self) -> list[str]:
        lines = [self.arithmetic(*cell) for cell in self.cells()] if self.small else []
        for name, maps in (("Feature map", self.maps), ("Pooled map", self.pooled)):
            for number, grid in enumerate(maps.tolist() if self.small and maps is not None else ()):
                width = max(len(_exact(x)) for row in grid for x in row) + 2
                rows = ("".join(_exact(x).rjust(width) for x in row) for row in grid)
                lines += ["", f"{name} {number}", *rows]
        return [*lines, *[""] * self.small, *self.formulas()]

    def board(self, step: int | None = None) -> Image.Image:
        """With the cells up to `step` filled in. Without one, all are, and the first is marked."""
        kernel, row, column = self.cells()[step or 0]
        real = (self.margins[0][0], self.margins[1][0], self.input.shape[1], self.input.shape[2])
        window, each = self._window(row, column), self.maps[0].numel()
        columns = [[Grid(f"input {c}", x, real, window) for c, x in enumerate(self.padded)]]
        for k, weights in enumerate(self.kernels):
            whole = (0, 0, *window[2:]) if k == kernel else None
            columns.append(
                [Grid(f"kernel {k}, {c}", x, None, whole) for c, x in enumerate(weights)]
            )
        columns.append([])
        for k, values in enumerate(self.maps):
            known = None if step is None else step + 1 - k * each
            marked = (row, column, 1, 1) if k == kernel else None
            columns[-1].append(Grid(f"feature map {k}", values, None, marked, known))
        if self.pooled is not None:
            known = None if step in (None, self.maps.numel() - 1) else 0
            columns.append([Grid(f"pooled {k}", x, known=known) for k, x in enumerate(self.pooled)])
        lines = [*self.formulas(), self.arithmetic(kernel, row, column)]
        return blackboard(columns, lines, self._longest_line + 200)

    def frames(self) -> Iterator[Image.Image]:
        count, (width, height) = self.maps.numel(), self.board(0).size
        if count * width * height > MAX_GIF_PIXELS:
            raise InputError(
                f"A GIF of {count} frames this large is too much. Use a smaller matrix."
            )
        return map(self.board, range(count))

    def sheet(self, picture: Tensor) -> Image.Image:
        """For an input too large for numbers. `picture` is that input as people see it."""
        scale, signed = full_colour(self.maps, 0.99), bool(self.maps.min() < 0)
        height, width = fit_size((picture.shape[1], picture.shape[2]), _TILE)
        tiles, captions = [], []

        def add(image: Image.Image, *caption: str) -> None:
            resample = Image.Resampling.BOX if image.width > width else Image.Resampling.NEAREST
            tiles.append(image.resize((width, height), resample))
            captions.append(caption)

        for number, (weights, values) in enumerate(zip(self.kernels, self.maps, strict=True)):
            add(to_image(picture), "input", _size(self.input))
            tiles.append(_kernel_tile(weights, min(width, height)))
            captions.append((f"kernel {number}", _size(weights)))
            add(coloured(values, scale, signed), "feature map", _size(values[None]))
            if self.pooled is not None:
                pooled = self.pooled[number]
                add(coloured(pooled, scale, signed), f"{self.pool} pooled", _size(pooled[None]))
        legend = colour_bar(signed, spell(-scale * signed), spell(scale), "value")
        title = f"Stride {self.stride[0]}, padding {self.margins[0][0]}"
        return make_sheet(tiles, captions, title, len(tiles) // len(self.maps), legend)

    @cached_property
    def _longest_line(self) -> int:
        return max(len(self.arithmetic(*cell)) for cell in self.cells())

    def _window(self, row: int, column: int) -> tuple[int, int, int, int]:
        height, width = self.kernels.shape[2:]
        return row * self.stride[0], column * self.stride[1], height, width


def _kernel_tile(weights: Tensor, side: int) -> Image.Image:
    scale = float(weights.abs().max())
    if len(weights) == 1 and max(weights.shape) <= 7:
        return draw_grid(Grid("", weights[0]))
    grid = torch.cat(tuple(weights), 1)
    image = (
        to_image(0.5 + weights / (2 * scale or 1))
        if len(weights) == 3
        else coloured(grid, scale, True)
    )
    height, width = fit_size((image.height, image.width), side)
    return image.resize((width, height), Image.Resampling.NEAREST)


def _size(values: Tensor) -> str:
    return "{1}x{2}x{0}".format(*values.shape)


def _factor(value: float) -> str:
    return f"({_exact(value)})" if value < 0 else _exact(value)


def _exact(value: float) -> str:
    return f"{value + 0:.7g}"
