"""Holds a test split out of pictures that came without one."""

import hashlib
from collections.abc import Sequence

from nas.errors import NasError
from nas.sources.folders import listing


def hold_out(
    classes: Sequence[str], labels: Sequence[int], digests: Sequence[int], share: float, seed: int
) -> set[int]:
    """The digests of the test pictures. Content decides, so copies stay together and new pictures move no old ones."""
    places = {digest: _place(digest, seed) for digest in digests}
    test = {digest for digest, place in places.items() if place < share}

    own: list[set[int]] = [set() for _ in classes]
    for digest, label in zip(digests, labels, strict=True):
        own[label].add(digest)
    if small := [name for name, members in zip(classes, own, strict=True) if len(members) < 2]:
        raise NasError(
            "A class needs 2 different pictures of its own, one to train on and one to test on; "
            f"these have fewer: {listing(small)}"
        )
    for members in own:  # a side that is left empty takes the picture nearest to it, and the other keeps one
        test.add(min(members, key=places.__getitem__))
        test.discard(max(members, key=places.__getitem__))
    return test


def _place(digest: int, seed: int) -> float:
    return int.from_bytes(hashlib.sha256(f"{seed} {digest}".encode()).digest()[:8]) / 2**64
