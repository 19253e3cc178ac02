"""Images with more than 8 bits per sample: their raw samples, and the scaling to 8 bits."""

import re
import sys
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile

Samples = NDArray[np.float32]
ValueRange = Sequence[float]  # the sample values that become 0 and 255

RGB16_RAW_MODE = re.compile(r"(RGB[AX]?;16)([BLN])")
SWAPPED_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def read_high_depth_samples(image: ImageFile.ImageFile, reopen: Callable[[], ImageFile.ImageFile]) -> Samples | None:
    """The H×W or H×W×3 samples of an image that is not loaded yet, or None if it has at most 8 bits per sample."""
    if image.mode.startswith(("I", "F")):
        return np.array(image, dtype=np.float32)
    arguments = [tile.args if isinstance(tile.args, tuple) else (tile.args,) for tile in image.tile]
    if not arguments or not arguments[0] or not (match := RGB16_RAW_MODE.fullmatch(str(arguments[0][0]))):
        return None
    # Pillow keeps the high byte of 16-bit color. Decoding with the opposite byte order gives the low byte.
    raw_mode = match[1] + SWAPPED_BYTE_ORDER[match[2]]
    with reopen() as low_bytes:
        low_bytes.tile = [
            tile._replace(args=(raw_mode, *args[1:])) for tile, args in zip(low_bytes.tile, arguments, strict=True)
        ]
        return (256 * np.array(image, dtype=np.float32) + np.array(low_bytes, dtype=np.float32))[..., :3]


def get_finite_range(samples: Samples) -> tuple[float, float] | None:
    finite = samples[np.isfinite(samples)]
    return (float(finite.min()), float(finite.max())) if finite.size else None


def scale_to_eight_bits(image: Image.Image, samples: Samples, value_range: ValueRange | None) -> Image.Image:
    """Map `value_range` to 0..255. Without one, use the range that a viewer would."""
    if samples.ndim == 3 and value_range is None:
        return image
    black, white = value_range or _get_viewer_range(image, samples)
    fractions = np.nan_to_num((samples - black) / (white - black or 1)).clip(0, 1)
    # In such a TIFF zero is white, and Pillow inverts only up to 8 bits.
    if getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0:
        fractions = 1 - fractions
    scaled = Image.fromarray(np.rint(fractions * 255).astype(np.uint8))
    if image.mode == "RGBA":
        scaled.putalpha(image.getchannel("A"))
    elif "transparency" in image.info:
        scaled.putalpha(Image.fromarray(np.atleast_3d(samples != image.info["transparency"]).any(2)))
    return scaled


def _get_viewer_range(image: Image.Image, samples: Samples) -> tuple[float, float]:
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM"):
        return 0, 2 ** getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, (16,))[0] - 1
    black, white = get_finite_range(samples) or (0, 1)  # floats and signed or 32-bit integers have no fixed white
    return (0, 1) if image.mode == "F" and black >= 0 and white <= 1 else (black, white)
