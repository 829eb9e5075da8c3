"""Between Pillow images and tensors, and between sizes."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

Size = tuple[int, int]  # (height, width), as in a tensor's shape

_LUMA = (0.299, 0.587, 0.114)


def fit_size(size: Size, longest: int) -> Size:
    """`size` scaled so that its longest side is `longest`; the other side rounds to nearest."""
    height, width = (max(1, int(side * longest / max(size) + 0.5)) for side in size)
    return height, width


def fit_image(image: Image.Image, longest: int) -> Image.Image:
    height, width = fit_size((image.height, image.width), longest)
    return image.resize((width, height), Image.Resampling.LANCZOS)


def resize(pictures: Tensor, size: Size) -> Tensor:
    """Antialiased and differentiable."""
    if pictures.shape[-2:] == size:
        return pictures
    shrinking = size[0] < pictures.shape[-2] or size[1] < pictures.shape[-1]
    return F.interpolate(pictures, size, mode="bilinear", antialias=shrinking)


def flatten(image: Image.Image) -> Image.Image:
    """The image on white, as a viewer shows transparency."""
    if image.mode != "RGBA":
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


def to_grey(pictures: Tensor) -> Tensor:
    return (pictures * pictures.new_tensor(_LUMA).view(3, 1, 1)).sum(1, keepdim=True)


def to_tensor(image: Image.Image, channels: int = 3) -> Tensor:
    """The inverse of `to_image`, as (1, channels, H, W). Alpha is left out."""
    values = torch.from_numpy(np.array(image)).float() / 255
    if values.ndim == 2:
        return torch.stack(values.chunk(channels, dim=1))[None]
    return values[..., :3].permute(2, 0, 1)[None].contiguous()


def to_image(picture: Tensor) -> Image.Image:
    """A (C, H, W) picture in 8 bits. Channels that are not RGB stand side by side, in grey."""
    values = (picture.detach().float().clamp(0, 1) * 255).round().byte().cpu()
    values = values.permute(1, 2, 0) if len(values) == 3 else torch.cat(tuple(values), dim=1)
    return Image.fromarray(values.numpy())
