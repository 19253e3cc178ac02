"""Batches: their order, their shares among processes, and their augmentation beside torchvision's."""

import pickle
import subprocess
import sys
from collections import Counter
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from picture_folders import fill, prepared
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torchvision import transforms
from torchvision.transforms import functional as oracle

from nas.datasets import Augmentation, Dataset, Loader, Split, augmentation, halves, load_picture
from nas.datasets.chance import random_integers
from nas.errors import NasError
from nas.sources.writing import write_arrays

COUNT, SIZE = 50, 9
EVERYTHING = Augmentation(flip=True, cutout=4)
quick = settings(max_examples=30)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Each picture is a class of its own, so a label tells which picture came."""
    folder = tmp_path_factory.mktemp("data") / "small"
    split = np.random.default_rng(0).integers(1, 256, (COUNT, 3, SIZE, SIZE), np.uint8), np.arange(COUNT)
    write_arrays(folder, [str(label) for label in range(COUNT)], split, split)
    return Dataset.open(folder)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    fill(folder / "photos", ["train/a", "train/b", "test/a", "test/b"], 20, size=(90, 70))
    return prepared(folder / "data", folder / "photos", size=72)


def joined(batches):
    images, labels = zip(*batches, strict=True)
    return torch.cat(images), torch.cat(labels)


def order(loader, epoch):
    return joined(loader.epoch(epoch))[1].tolist()


def same(left, right):
    return all(torch.equal(*pair) for pair in zip(joined(left), joined(right), strict=True))


def test_random_integers_are_splitmix64():
    def splitmix(state):
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
        return state ^ state >> 31

    assert splitmix(0x9E3779B97F4A7C15) == 0xE220A8397B1DCDAF  # the generator's first output from seed 0
    start = 0xBA7816BF8F01CFEA  # SHA-256 of "abc" begins so
    expected = [splitmix((start + step * 0x9E3779B97F4A7C15) % 2**64) % 2**63 for step in range(100)]
    assert random_integers(100, torch.device("cpu"), "abc").tolist() == expected


def test_each_picture_is_one_of_torchvisions_crops_and_all_of_them_occur(small):
    possible = {}
    for index, top, left, mirrored in product(range(5), range(9), range(9), (False, True)):
        picture = oracle.crop(oracle.pad(small.train.picture(index), 4), top, left, SIZE, SIZE)
        picture = oracle.to_tensor(oracle.hflip(picture) if mirrored else picture)
        possible[index, picture.numpy().tobytes()] = top, left, mirrored

    def drawn(flip):
        loader = Loader(small, small.train.subset(np.arange(4000) % 5), 1000, Augmentation(flip), "cpu", 0)
        images, labels = joined(loader.epoch(0))
        return Counter(
            possible[label, image.tobytes()] for image, label in zip(images.numpy(), labels.tolist(), strict=True)
        )

    counts = drawn(flip=True)
    assert len(counts) == 162 and max(counts.values()) < 2 * 4000 / 162
    assert not any(mirrored for _, _, mirrored in drawn(flip=False))


@pytest.mark.parametrize("side", [1, 4, 5, 30])
def test_cutout_is_a_clipped_square_of_zeros_after_normalising(small, side):
    centres = torch.tensor(list(product(range(SIZE), repeat=2)))
    images = torch.rand(len(centres), 3, SIZE, SIZE)
    expected = oracle.normalize(images, small.mean, small.std)
    for image, (top, left) in zip(expected, (centres - side // 2).tolist(), strict=True):
        image[:, max(top, 0) : top + side, max(left, 0) : left + side] = 0
    result = augmentation.cut_out(images, *centres.T, side, torch.tensor(small.mean))
    assert torch.equal(oracle.normalize(result, small.mean, small.std), expected)


def test_the_cutout_lands_anywhere(small):
    loader = Loader(small, small.train.subset([0] * 2000), 2000, Augmentation(cutout=1), "cpu", 0)
    painted = (next(loader.epoch(0))[0] == torch.tensor(small.mean)[:, None, None]).all(1)
    assert (painted.sum((1, 2)) == 1).all() and painted.any(0).all()


def test_an_epoch_uses_each_picture_once_in_an_order_of_its_own(small):
    loader, other_seed = (Loader(small, small.train, 10, EVERYTHING, "cpu", seed) for seed in (0, 1))
    orders = [order(loader, 0), order(loader, 1), order(other_seed, 0)]
    assert all(sorted(labels) == list(range(COUNT)) for labels in orders)
    assert len(set(map(tuple, orders))) == 3


@quick
@given(batch=st.integers(1, 60), cap=st.none() | st.integers(1, 60))
def test_short_epochs_cover_the_split_before_they_repeat(small, batch, cap):
    loader = Loader(small, small.train, batch, EVERYTHING, "cpu", 3, cap)
    available = min(cap or COUNT, COUNT)
    each = available // batch * batch or available
    epochs = [order(loader, epoch) for epoch in range(-(-COUNT // each))]
    assert all(len(labels) == len(set(labels)) == each for labels in epochs)
    assert set().union(*epochs) == set(range(COUNT))


@quick
@given(batch=st.integers(4, 25), world=st.integers(1, 4), start=st.integers(0, 1))
def test_the_shares_of_resumed_processes_are_the_batches_of_one_unbroken(small, batch, world, start):
    alone = Loader(small, small.train, batch, EVERYTHING, "cpu", 0)
    shares = [Loader(small, small.train, batch, EVERYTHING, "cpu", 0, None, rank, world) for rank in range(world)]
    steps = zip(*(share.epoch(2, start) for share in shares), strict=True)
    assert same(map(joined, steps), list(alone.epoch(2))[start:])
    assert list(alone.epoch(2, len(alone))) == []


@quick
@given(count=st.integers(1, COUNT), batch=st.integers(1, 60), world=st.integers(1, 4))
def test_testing_counts_each_picture_once_and_unchanged(small, count, batch, world):
    counted = []
    for rank in range(world):
        loader = Loader(small, small.test.subset(range(count)), batch, None, "cpu", 0, None, rank, world)
        batches = list(loader.epoch(0))
        labels = [label for _, labels in batches for label in labels.tolist()]
        assert len(batches) == len(loader) and labels == loader.indices.tolist()
        assert all(
            torch.equal(images[-1], oracle.to_tensor(small.test.picture(labels[-1]))) for images, labels in batches
        )
        counted += labels
    assert sorted(counted) == list(range(count))


@quick
@given(labels=st.lists(st.integers(0, 5), min_size=2, max_size=40).map(sorted), seed=st.integers(0, 2**32))
def test_halves_are_stratified_and_share_nothing(labels, seed):
    first, second = halves(Split(None, np.arange(len(labels)), np.array(labels)), seed)
    assert sorted([*first.rows, *second.rows]) == list(range(len(labels)))
    assert 0 <= len(first) - len(second) <= 1
    assert all(abs((first.labels == label).sum() - (second.labels == label).sum()) <= 1 for label in labels)


def test_halves_follow_the_seed():
    split = Split(None, np.arange(32), np.arange(32) // 8)
    first, again, other = (halves(split, seed)[0].rows.tolist() for seed in (0, 0, 1))
    assert first == again != other


class NoHostTensors(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        for value in tree_leaves((args, kwargs, result)):
            assert not (isinstance(value, torch.Tensor) and value.is_cpu and value.dim()), function
        return result


def test_on_an_accelerator_an_epoch_never_touches_the_host(small):
    loader = Loader(small, small.train, 16, EVERYTHING, "meta", 0)
    with NoHostTensors():
        batches = list(loader.epoch(1))
    assert [(images.shape, images.is_meta, labels.is_meta) for images, labels in batches] == [
        ((16, 3, 9, 9), True, True)
    ] * 3


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_gets_the_batches_of_the_cpu(small, large):
    for dataset in (small, large):
        half = halves(dataset.train, 0)[1]
        cpu, gpu = (joined(Loader(dataset, half, 8, EVERYTHING, device, 0).epoch(1)) for device in ("cpu", "cuda"))
        torch.testing.assert_close(gpu, cpu, check_device=False)


@pytest.mark.parametrize("name", ["small", "large"])
def test_batches_from_workers_are_as_repeatable_and_leave_the_global_generator_alone(request, name):
    dataset = request.getfixturevalue(name)

    def epoch(autoaugment=True, start=0, rank=0, world=1):
        recipe = Augmentation(True, 4, autoaugment)
        return list(Loader(dataset, dataset.train, 20, recipe, "cpu", 0, None, rank, world).epoch(1, start))

    state = torch.get_rng_state()
    whole = epoch()
    assert torch.equal(torch.get_rng_state(), state)
    assert whole[0][0].shape == (20, 3, dataset.size, dataset.size)
    assert same([epoch(start=1, rank=rank, world=2)[0] for rank in (0, 1)], whole[1:])
    assert epoch(start=2) == []
    assert not same(epoch(autoaugment=False), whole)


@pytest.mark.parametrize("jitter", [False, True])
def test_large_training_pictures_get_the_imagenet_recipe(large, jitter):
    recipe = transforms.Compose(
        [transforms.RandomResizedCrop(72), *[transforms.ColorJitter(0.4, 0.4, 0.4, 0.2)] * jitter]
    )
    loader = Loader(large, large.train, 3, Augmentation(flip=False, colour_jitter=jitter), "cpu", 0, 3)
    for image, (index, seed) in zip(next(loader.epoch(0))[0], loader._plan(0)[0].T.tolist(), strict=True):
        torch.manual_seed(seed)
        assert torch.equal(image, oracle.to_tensor(recipe(large.train.store.original(index))))


def test_large_test_pictures_are_what_prediction_loads(large):
    images, labels = joined(Loader(large, large.test, 24, None, "cpu", 0).epoch(0))
    paths = [large.test.store.source / path.decode() for path in large.test.store.array["path"]]
    assert torch.equal(
        images, torch.stack([torch.from_numpy(load_picture(path, large.preparation)) for path in paths]) / 255
    )
    assert [large.classes[label] for label in labels] == [path.parent.name for path in paths]


def test_a_picture_lost_after_preparation_is_named_in_one_line(tmp_path):
    photos = fill(tmp_path / "photos", ["train/a", "train/b", "test/a"])
    dataset = prepared(tmp_path / "data", photos, size=72)
    (photos / "test/a/1.png").unlink()
    with pytest.raises(NasError, match=r"^Cannot read .*test/a/1\.png: No such file or directory$"):
        list(Loader(dataset, dataset.test, 4, None, "cpu", 0).epoch(0))


def test_a_spawned_worker_is_not_sent_the_pixels(small):
    sent = pickle.dumps(small.train)
    assert len(sent) < small.train.store.array.nbytes / 4
    assert pickle.loads(sent).picture(3) == small.train.picture(3)


def test_preparing_needs_no_torch():
    check = "import sys, stages.download; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
