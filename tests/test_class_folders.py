"""A user's own folders either give the right dataset or are refused with the cause."""

import os
import re
import shutil
import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from picture_folders import contents, fill, noise, pictures_of, prepared, save
from PIL import Image, PngImagePlugin

from nas.datasets import Dataset, load_picture
from nas.errors import NasError
from nas.sources import scan
from nas.sources.folders import read_layout
from nas.sources.holdout import hold_out

DICOM_HEADER = bytes(128) + b"DICM"


@pytest.fixture
def photos(tmp_path):
    return tmp_path / "my photos"


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


def folders_of(layout, examples):
    return " ".join(f"{layout.classes[label]}:{location.path.rpartition('/')[0]}" for location, label in examples)


@pytest.mark.parametrize(
    ("folders", "train", "test"),
    [
        ("b a", "a:a b:b", ""),
        ("a/2019 a/2020/may b", "a:a/2019 a:a/2020/may b:b", ""),
        ("train/a train/b", "a:train/a b:train/b", ""),
        ("a a/train a/test b/train", "a:a/train b:b/train", "a:a/test"),
        ("train/a train/b test/b", "a:train/a b:train/b", "b:test/b"),
        ("Train/a Train/b Valid/a", "a:Train/a b:Train/b", "a:Valid/a"),
        ("train/a train/b val/a test/b extras", "a:train/a b:train/b", "b:test/b"),
        ("train/a train/b val/a test", "a:train/a b:train/b", "a:val/a"),
        ("training_set/a training_set/b test_set/a", "a:training_set/a b:training_set/b", "a:test_set/a"),
        ("a/train a/test b/train b/test", "a:a/train b:b/train", "a:a/test b:b/test"),
        ("car train", "car:car train:train", ""),
        ("valid invalid", "invalid:invalid valid:valid", ""),
        ("train/train train/car test/train", "car:train/car train:train/train", "train:test/train"),
    ],
)
def test_layouts(photos, folders, train, test):
    layout = read_layout(fill(photos, folders.split(), 1))
    assert (folders_of(layout, layout.train), folders_of(layout, layout.test)) == (train, test)


@pytest.mark.parametrize(
    ("folders", "count", "cause"),
    [
        ("", 4, "does not exist"),
        (".", 4, "at least 2 classes, but has none"),
        ("unzipped/a unzipped/b", 4, "has only unzipped/"),
        ("train test", 4, "at least 2 classes"),
        ("val/a val/b test/a", 4, "cannot tell splits from classes"),
        ("a b test/a", 4, "cannot tell splits from classes"),
        ("a b test", 4, "cannot tell splits from classes"),
        ("car/2019 train/2019", 4, "cannot tell splits from classes"),
        ("train/a train/b train2/a test/a", 4, "cannot tell splits from classes"),
        ("train/cat train/dog test/cats test/Dog", 4, "no training pictures: Dog, cats"),
        ("a b", 1, "2 different pictures.*: a, b"),
        ("a b", 2, "2 training pictures are too few"),
    ],
)
def test_refusals(photos, data, folders, count, cause):
    with pytest.raises(NasError, match=cause):
        prepared(data, fill(photos, folders.split(), count))
    assert not (data / "mine").exists()


def test_pictures_labels_and_statistics(photos, data):
    fill(photos, ["train/a", "train/b", "test/a", "test/b"])
    save(Image.new("RGB", (300, 1), "red"), photos / "test/b/strip.png")
    dataset = prepared(data, photos, size=16)

    def expected(split):
        paths = sorted(photos.glob(f"{split}/*/*"))
        pixels = np.stack([Image.open(path).resize((16, 16), Image.Resampling.BILINEAR) for path in paths])
        return paths, pixels

    for name, split in (("train", dataset.train), ("test", dataset.test)):
        actual = zip(pictures_of(split), (dataset.classes[label] for label in split.labels), strict=True)
        labeled = ((pixels.tobytes(), path.parent.name) for path, pixels in zip(*expected(name), strict=True))
        assert sorted(actual) == sorted(labeled)
    training = expected("train")[1] / 255
    assert dataset.mean == pytest.approx(training.mean((0, 1, 2)), abs=1e-6)
    assert dataset.std == pytest.approx(training.std((0, 1, 2)), abs=1e-6)


@pytest.mark.parametrize("size", [32, 96])
@pytest.mark.parametrize(("coloured", "channels"), [("test", 1), ("train", 3)])
def test_training_pictures_decide_the_channels_and_prediction_agrees(photos, data, size, coloured, channels):
    fill(photos, ["train/a", "train/b", "test/a"], mode="L")
    save(noise(0, mode="L").convert("RGB"), photos / "train/a/grey in three channels.jpg")
    save(noise(1), photos / coloured / "a/colour.png")
    dataset = prepared(data, photos, size=size)
    assert (dataset.channels, len(dataset.mean), dataset.large) == (channels, channels, size > 64)
    loaded = [load_picture(path, dataset.preparation) for path in sorted(photos.glob("test/a/*"))]
    assert sorted(pictures_of(dataset.test)) == sorted(pixels.transpose(1, 2, 0).tobytes() for pixels in loaded)


def test_a_constant_channel_can_be_normalised(photos, data):
    for shade in range(8):
        save(Image.new("RGB", (4, 4), (30 * shade, 0, 0)), photos / str(shade % 2) / f"{shade}.png")
    assert min(prepared(data, photos).std) > 0


def test_clutter_is_listed_and_changes_nothing(photos, data, capsys):
    prepared(data, fill(photos, "ab"))
    clean = contents(data / "mine")
    fill(photos, [".ipynb_checkpoints", "a/.ipynb_checkpoints", "__MACOSX/a", "."], 1)
    for name in (".DS_Store", "a/._0.png", "a/Thumbs.db", "b/notes.txt", "a/0.cr2", "b/LICENSE", ".dvcignore"):
        (photos / name).write_text("not a picture")
    (photos / "empty").mkdir()
    prepared(data, photos)
    assert contents(data / "mine") == clean
    listed = capsys.readouterr().err
    assert all(name in listed for name in (".DS_Store", "a/.ipynb_checkpoints", "b/notes.txt", "__MACOSX", "empty"))


def test_every_unreadable_file_is_named_and_skipping_is_a_choice(photos, data, capsys):
    before = prepared(data, fill(photos, "ab")).fingerprint
    cut = save(noise(0, (80, 80)), photos / "a/cut.jpg")
    cut.write_bytes(cut.read_bytes()[:2000])
    (photos / "b/empty.png").touch()
    (photos / "b/scan.dcm").write_bytes(DICOM_HEADER)
    with pytest.raises(NasError, match=r"3 of 11 pictures .* datasets\.mine\.skip_unreadable"):
        prepared(data, photos)
    named = capsys.readouterr().err
    assert all(name in named for name in ("a/cut.jpg", "b/empty.png", "b/scan.dcm"))
    assert Dataset.open(data / "mine").fingerprint == before
    assert prepared(data, photos, skip_unreadable=True).fingerprint == before
    assert "3 of 11 pictures" in capsys.readouterr().err


def test_a_test_picture_is_never_trained_on(photos, data, capsys):
    fill(photos, ["train/a", "train/b", "test/a", "test/b"])
    comment = PngImagePlugin.PngInfo()
    comment.add_text("Comment", "saved again")
    shutil.copy(photos / "test/a/0.png", photos / "train/a/copy.png")
    save(Image.open(photos / "test/a/1.png"), photos / "train/a/tagged.png", pnginfo=comment)
    save(Image.open(photos / "test/a/2.png"), photos / "train/a/converted.bmp")
    dataset = prepared(data, photos)
    assert (len(dataset.train), len(dataset.test)) == (8, 8)
    assert "Left 3 pictures out of training" in capsys.readouterr().out


@pytest.mark.parametrize("size", [32, 96])
def test_lossless_copy_of_large_jpeg_is_excluded_from_training(photos, data, size):
    fill(photos, ["train/a", "train/b", "test/b"])
    jpeg_path = save(noise(0).resize((1600, 1200)), photos / "test/a/large.jpg")
    save(Image.open(jpeg_path), photos / "train/a/copy.png", compress_level=1)
    dataset = prepared(data, photos, size=size)
    assert (len(dataset.train), len(dataset.test)) == (8, 5)


def test_holdout_does_not_depend_on_size(photos, data):
    for index in range(16):
        save(noise(index).resize((1040, 1040)), photos / "ab"[index % 2] / f"{index}.jpg")
    first, second = (prepared(data / str(size), photos, size=size, holdout=0.3).test for size in (96, 300))
    assert first.store.array["path"].tolist() == second.store.array["path"].tolist()


@pytest.mark.parametrize(("directories", "original"), [("a b", "a"), ("train/a train/b test/a test/b", "test/a")])
def test_identical_images_with_different_labels_are_excluded(photos, data, capsys, directories, original):
    fill(photos, directories.split(), 6)
    image = Image.open(photos / original / "0.png")
    save(image, photos / directories.split()[1] / "mislabeled.bmp")
    dataset = prepared(data, photos)
    remaining = pictures_of(dataset.train) + pictures_of(dataset.test)
    assert len(remaining) == 6 * len(directories.split()) - 1
    assert image.resize((32, 32), Image.Resampling.BILINEAR).tobytes() not in remaining
    assert re.search(r"Left out 2 images .*b/mislabeled\.bmp", capsys.readouterr().err)


@pytest.mark.parametrize("name", ["scan.dcm", "IM0001"])
@pytest.mark.parametrize("prefix", ["", "train/"])
def test_class_of_unsupported_files_is_an_error(photos, data, name, prefix):
    (fill(photos / prefix, "ab") / "c").mkdir()
    (photos / prefix / "c" / name).write_bytes(DICOM_HEADER)
    with pytest.raises(NasError, match=f"c/{name}"):
        prepared(data, photos)
    with pytest.raises(NasError, match=r"fewer: c$"):
        prepared(data, photos, skip_unreadable=True)


def test_dangling_symlinks_are_skipped_unless_a_class_has_nothing_else(photos, data, capsys):
    expected = prepared(data, fill(photos, "ab")).fingerprint
    for name, target in (("a/link.png", "missing.png"), ("latest", "missing"), ("b/loop.png", "loop.png")):
        (photos / name).symlink_to(target)
    assert prepared(data, photos).fingerprint == expected
    assert re.search(r"skipped 3 entries .*a/link\.png", capsys.readouterr().err)
    (photos / "c").mkdir()
    (photos / "c/link.png").symlink_to("missing.png")
    with pytest.raises(NasError, match=r"only dangling symlinks: c/link\.png"):
        prepared(data, photos)


def test_a_test_split_copied_from_the_training_split_is_refused(photos, data):
    shutil.copytree(fill(photos / "train", "ab"), photos / "test")
    with pytest.raises(NasError, match="no training pictures are left in a, b"):
        prepared(data, photos)


def test_a_held_out_split_keeps_copies_together_and_survives_new_pictures(photos, data):
    fill(photos, "ab", 20)
    shutil.copytree(photos / "a", photos / "a/again")
    first = prepared(data / "first", photos)
    train, test = set(pictures_of(first.train)), set(pictures_of(first.test))
    assert not train & test and len(first.train) + len(first.test) == 60
    grown = prepared(data / "grown", fill(photos, "abc", 25))
    assert train < set(pictures_of(grown.train)) and test < set(pictures_of(grown.test))
    assert set(pictures_of(prepared(data, photos, holdout_seed=1).test)) != set(pictures_of(grown.test))


@settings(max_examples=50)
@given(st.lists(st.integers(2, 30), min_size=2, max_size=6), st.floats(0.01, 0.99), st.integers(0, 99))
def test_every_class_is_on_both_sides_of_a_held_out_split(sizes, share, seed):
    labels = [label for label, size in enumerate(sizes) for _ in range(size)]
    test = hold_out("abcdef"[: len(sizes)], labels, range(len(labels)), share, seed)
    sides = {(label, digest in test) for digest, label in enumerate(labels)}
    assert len(sides) == 2 * len(sizes)


def test_the_share_held_out():
    assert len(hold_out("ab", [0, 1] * 5000, range(10_000), 0.2, 0)) == pytest.approx(2000, abs=150)


def test_linked_folders_are_read(photos, data, tmp_path):
    (fill(photos, "a") / "b").symlink_to(fill(tmp_path / "elsewhere", "b") / "b")
    assert prepared(data, photos).classes == ("a", "b")


def test_very_uneven_classes(photos, data):
    dataset = prepared(data, fill(fill(photos, ["common"], 60), ["rare"], 2))
    assert np.bincount(dataset.train.labels)[1] == np.bincount(dataset.test.labels)[1] == 1


@pytest.mark.parametrize("size", [32, 96])
def test_odd_names(photos, data, size):
    names = sorted(["$HOME", "<b>&_", "=1+1", 'it\'s "so"', "-n", "猫", "café"])
    fill(photos / "train", names, 2)
    fill(photos, ["test/" + unicodedata.normalize("NFD", "café")], 1)
    dataset = prepared(data, photos, 'my $ "set"', size=size)
    assert list(dataset.classes) == names
    assert dataset.test.labels.tolist() == [names.index("café")]
    assert len(set(pictures_of(dataset.train))) == 14


def test_names_that_are_not_utf8(photos, data):
    try:
        fill(photos, [os.fsdecode(b"caf\xe9"), "tea"])
    except OSError:
        pytest.skip("this file system allows no such name")
    dataset = prepared(data, photos, size=96)
    assert dataset.classes == ("caf\\xe9", "tea") and len(pictures_of(dataset.train)) == len(dataset.train)


@pytest.mark.parametrize("size", [32, 96])
def test_output_is_the_same_from_workers_and_changes_with_a_picture(photos, data, monkeypatch, size):
    source = contents(fill(photos, "ab", 10))
    first = prepared(data / "serial", photos, size=size)
    monkeypatch.setattr(scan, "FEWEST_FOR_WORKERS", 0)
    prepared(data / "parallel", photos, size=size)
    assert contents(data / "serial/mine") == contents(data / "parallel/mine")
    assert contents(photos) == source
    save(noise("retouched"), photos / "a/0.png")
    assert prepared(data, photos, size=size).fingerprint != first.fingerprint


def test_large_pictures_are_indexed_and_not_copied(photos, data):
    prepared(data, fill(photos, "ab", size=(100, 100)), size=96)
    assert sum(map(len, contents(data).values())) < 3000
    photos.rename(photos.with_name("moved"))
    with pytest.raises(NasError, match=r"my photos, which is missing"):
        Dataset.open(data / "mine")


def test_a_users_files_are_never_replaced(photos, data):
    before = contents(fill(data / "mine", "ab"))
    for source, cause in ((data / "mine", "overlaps"), (data, "overlaps"), (fill(photos, "ab"), "not a prepared")):
        with pytest.raises(NasError, match=cause):
            prepared(data, source)
    assert contents(data / "mine") == before


def test_what_a_killed_run_left_is_cleared(photos, data):
    fill(data / ".preparing/mine", ["."], 1)
    prepared(data, fill(photos, "ab"))
    assert not list(data.rglob("*.png"))


def test_a_missing_damaged_or_newer_dataset_is_refused(photos, data):
    with pytest.raises(NasError, match=r"stages\.download mine"):
        Dataset.open(data / "mine")
    prepared(data, fill(photos, "ab"))
    os.truncate(data / "mine/train-images.npy", 1000)
    with pytest.raises(NasError, match="damaged"):
        Dataset.open(data / "mine")
    (data / "mine/dataset.json").write_text('{"format_version": 2}')
    with pytest.raises(NasError, match="format version 2"):
        Dataset.open(data / "mine")
