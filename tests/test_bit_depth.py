"""Images with more than 8 bits per sample share one value range, which the training split defines."""

import struct
import zlib

import numpy as np
import pytest
from picture_folders import prepared, save
from PIL import Image

from nas.datasets import load_picture
from nas.errors import NasError

SIDE = 16


def write_rgb16_png(samples, path):
    """Pillow cannot write 16-bit color."""
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", SIDE, SIDE, 16, 2, 0, 0, 0), b"IDAT" + zlib.compress(rows), b"IEND"]
    encoded = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(encoded))


def write_images(root, suffix, dtype, channel_count, scale, offset):
    """Class a is darker than class b, and the test split exceeds the training split's range."""
    generator, samples_by_path = np.random.default_rng(0), {}
    for directory, maximum in (("train/a", 0.3), ("train/b", 1), ("test/a", 0.3), ("test/b", 1.2)):
        for index in range(3):
            samples = (offset + scale * maximum * generator.random((SIDE, SIDE, channel_count))).astype(dtype)
            path = root / directory / f"{index}.{suffix}"
            if channel_count == 3:
                write_rgb16_png(samples, path)
            else:
                save(Image.fromarray(samples[..., 0]), path)
            samples_by_path[path] = samples.astype(np.float64).transpose(2, 0, 1)
    return samples_by_path


@pytest.mark.parametrize(
    "image_format",
    [
        ("png", np.uint16, 1, 4095, 0),
        ("png", np.uint16, 3, 4095, 0),
        ("tif", np.uint16, 1, 2000, 29_000),
        ("tif", np.float32, 1, 50, -20),
        ("tif", np.float32, 1, 0.002, 0),
        ("tif", np.int32, 1, 3000, -1000),
    ],
    ids=str,
)
def test_training_range_scales_every_image(tmp_path, image_format):
    samples_by_path = write_images(tmp_path / "images", *image_format)
    training = np.stack([samples for path, samples in samples_by_path.items() if path.match("train/*/*")])
    dataset = prepared(tmp_path / "data", tmp_path / "images", size=SIDE)
    assert dataset.preparation["value_range"] == [training.min(), training.max()]
    assert len(np.unique(dataset.train.store.array)) > 240

    stored = {pixels.tobytes() for split in (dataset.train, dataset.test) for pixels in split.store.array}
    for path, samples in samples_by_path.items():
        pixels = load_picture(path, dataset.preparation)
        assert np.abs(pixels - np.interp(samples, (training.min(), training.max()), (0, 255))).max() < 0.51
        assert pixels.tobytes() in stored


def test_indexed_dataset_applies_the_range_when_it_decodes(tmp_path):
    write_images(tmp_path / "images", "png", np.uint16, 1, 4095, 0)
    split = prepared(tmp_path / "data", tmp_path / "images", size=72).train
    means = np.array([np.mean(split.picture(index)) for index in range(len(split))])
    assert means == pytest.approx(np.where(split.labels == 0, 0.15, 0.5) * 255, rel=0.15)


def test_float_and_integer_samples_in_one_dataset_are_refused(tmp_path):
    write_images(tmp_path / "images", "png", np.uint16, 1, 4095, 0)
    save(Image.fromarray(np.eye(SIDE, dtype=np.float32)), tmp_path / "images/train/a/float.tif")
    with pytest.raises(NasError, match=r"train/a/float\.tif has float samples and train/.*\.png has integer"):
        prepared(tmp_path / "data", tmp_path / "images")
