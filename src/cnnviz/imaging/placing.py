"""Putting a map of the model's input back onto the photo that the input came from."""

from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from cnnviz.imaging.heatmaps import coloured, overlay
from cnnviz.imaging.pixels import Size


def seen_part(photo: Size, fed: Size, crop: bool) -> tuple[int, int, int, int]:
    """The top, left, height and width of what the model was shown."""
    scale = min(photo[0] / fed[0], photo[1] / fed[1])
    height, width = (max(1, round(side * scale)) for side in fed) if crop else photo
    return (photo[0] - height) // 2, (photo[1] - width) // 2, height, width


def at_size(values: Tensor, photo: Size, crop: bool, *, keep_sum: bool) -> Tensor:
    """With 0 where the model saw nothing."""
    top, left, height, width = seen_part(photo, (values.shape[0], values.shape[1]), crop)
    if keep_sum:  # each pixel's share is spread over, or gathered from, the photo's pixels there
        totals = F.pad(values.double().cumsum(0).cumsum(1), (1, 0, 1, 0))[None, None]
        totals = F.interpolate(totals, (height + 1, width + 1), mode="bilinear", align_corners=True)
        part = totals[0, 0].diff(dim=0).diff(dim=1).float()
    else:
        part = F.interpolate(values[None, None], (height, width), mode="bilinear", antialias=True)[
            0, 0
        ]
    return F.pad(part, (left, photo[1] - width - left, top, photo[0] - height - top))


def over_photo(
    values: Tensor, scale: float, signed: bool, photo: Image.Image, crop: bool
) -> Image.Image:
    fed = (values.shape[0], values.shape[1])
    top, left, height, width = seen_part((photo.height, photo.width), fed, crop)
    return overlay(photo, coloured(values, scale, signed, (width, height)), (left, top))
