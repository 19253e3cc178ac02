"""Decodes every picture once, on every core, and keeps what it saw in a file instead of in memory."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import joblib
import numpy as np
from PIL import Image

from nas.console import progress
from nas.datasets.bit_depth import get_finite_range
from nas.datasets.pictures import Location, Pixels, Preparation, decode_image, fit, to_pixels
from nas.datasets.worker_pool import create_worker_pool
from nas.errors import NasError
from nas.settings import is_large

SAMPLED_SIDE = 16  # of a large picture only this grid of pixels is kept, for the channel statistics
COLOUR_TOLERANCE = 2  # lossy formats leave grey pictures slightly tinted
FEWEST_FOR_WORKERS = 100  # starting the workers takes longer than decoding fewer


class SampleRange(NamedTuple):
    """The extremes of one image with more than 8 bits per sample."""

    minimum: float
    maximum: float
    is_float: bool


class _Seen(NamedTuple):
    digest: int = 0
    coloured: bool = False
    pixels: bytes = b""
    problem: str = ""
    sample_range: SampleRange | None = None


class Scan:
    """What decoding found, by each picture's position in `locations`."""

    def __init__(
        self, root: Path, locations: Sequence[Location], preparation: Preparation, scratch: IO[bytes], find_copies: bool
    ) -> None:
        """With `find_copies`, digests are taken at full scale, so that they do not depend on the format or size."""
        size = preparation["size"]
        self.digests: list[int] = []
        self.coloured: list[bool] = []
        self.problems: dict[int, str] = {}
        self.sample_ranges: dict[int, SampleRange] = {}
        self._scratch = scratch
        scratch.seek(0)
        self._side = SAMPLED_SIDE if is_large(size) else size
        self._bytes_each = 3 * self._side**2

        root = root.absolute()
        jobs = (
            joblib.delayed(_inspect)(location.under(root), preparation, self._side, find_copies)
            for location in locations
        )
        workers = create_worker_pool(-1 if len(locations) >= FEWEST_FOR_WORKERS else 1, return_as="generator")
        with progress("Reading pictures", len(locations)) as bar:
            for position, seen in enumerate(workers(jobs)):
                self.digests.append(seen.digest)
                self.coloured.append(seen.coloured)
                scratch.write(seen.pixels or bytes(self._bytes_each))
                if seen.problem:
                    self.problems[position] = seen.problem
                if seen.sample_range:
                    self.sample_ranges[position] = seen.sample_range
                bar.advance()

    def pixels(self, positions: Iterable[int], channels: int) -> Iterator[Pixels]:
        for position in positions:
            self._scratch.seek(position * self._bytes_each)
            picture = Image.frombytes("RGB", (self._side, self._side), self._scratch.read(self._bytes_each))
            yield to_pixels(picture, channels)


def _inspect(location: Location, preparation: Preparation, side: int, find_copies: bool) -> _Seen:
    try:
        decoded = hashed = decode_image(location, preparation)
        if find_copies and not decoded.is_full_scale:
            hashed = decode_image(location, preparation, full_scale=True)
    except NasError as error:
        return _Seen(problem=str(error))
    # Pixels, not the file's bytes: a copy with other metadata, or in another lossless format, is the same picture.
    digest = hashlib.sha256(f"{hashed.image.size}".encode())
    digest.update((hashed.image if hashed.samples is None else hashed.samples).tobytes())
    extremes = None if decoded.samples is None else get_finite_range(decoded.samples)
    sample_range = SampleRange(*extremes, decoded.has_float_samples) if extremes else None
    fitted = fit(decoded.image, preparation)
    planes = to_pixels(fitted, 3)
    coloured = bool(np.ptp(planes, axis=0).max() > COLOUR_TOLERANCE)
    kept = fitted.resize((side, side), Image.Resampling.NEAREST)
    return _Seen(int.from_bytes(digest.digest()[:8]), coloured, kept.tobytes(), sample_range=sample_range)
