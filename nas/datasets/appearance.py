"""What a picture viewer does beyond decoding: depth, colour profile, transparency and orientation."""

import io
from functools import lru_cache
from itertools import chain, product

import numpy as np
from PIL import ExifTags, Image, ImageChops, ImageCms, ImageOps

from nas.datasets.bit_depth import Samples, ValueRange, scale_to_eight_bits

BACKGROUND = "white"


def as_viewed(original: Image.Image, samples: Samples | None, value_range: ValueRange | None) -> Image.Image:
    """The picture's first frame as upright 8-bit sRGB, with transparent parts on the background."""
    original.load()
    picture = original if samples is None else scale_to_eight_bits(original, samples, value_range)
    alpha = picture.convert("RGBA").getchannel("A") if picture.has_transparency_data else None
    picture = _to_srgb(picture, original.info.get("icc_profile"))
    if alpha is not None:
        picture = Image.composite(picture, Image.new("RGB", picture.size, BACKGROUND), alpha)
    # Only the orientation is carried over: Pillow fails to rewrite some cameras' other tags.
    picture.info = {}
    picture.getexif()[ExifTags.Base.Orientation] = _orientation(original)
    ImageOps.exif_transpose(picture, in_place=True)
    return picture


def _to_srgb(picture: Image.Image, profile: bytes | None) -> Image.Image:
    mode = {"1": "L", "L": "L", "LA": "L", "CMYK": "CMYK"}.get(picture.mode, "RGB")
    transform = _srgb_transform(profile, mode) if isinstance(profile, bytes) else None
    return transform.apply(picture.convert(mode)) if transform else picture.convert("RGB")


@lru_cache(maxsize=64)
def _srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:  # viewers ignore a profile that is damaged or made for another mode
        return None
    # Most profiles are sRGB under another name, and applying one takes longer than decoding the picture.
    probe = Image.frombytes("RGB", (16**3, 1), bytes(chain(*product(range(0, 256, 17), repeat=3)))).convert(mode)
    change = ImageChops.difference(transform.apply(probe), probe.convert("RGB"))
    return transform if np.asarray(change).max() > 1 else None


def _orientation(picture: Image.Image) -> int:
    try:
        orientation = picture.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # damaged metadata does not spoil the pixels
        return 1
    return int(orientation) if orientation in range(1, 9) else 1  # type: ignore[arg-type]
