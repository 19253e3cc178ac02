"""The built-in datasets, in miniatures of their real formats and beside torchvision's readers."""

import gzip
import hashlib
import io
import pickle
import struct
import tarfile
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import torchvision
from picture_folders import contents, noise, pictures_of, prepared
from scipy.io import savemat
from torchvision import transforms

from nas import sources
from nas.datasets import Dataset
from nas.errors import NasError
from nas.settings import BUILT_IN_DATASETS
from nas.sources import downloads, imagenet
from nas.sources.official import OFFICIAL
from nas.sources.sample import SAMPLE
from nas.sources.sample.__main__ import cut

DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")
READERS = {
    "cifar10": torchvision.datasets.CIFAR10,
    "cifar100": torchvision.datasets.CIFAR100,
    "fashion-mnist": torchvision.datasets.FashionMNIST,
}


def md5(content):
    return hashlib.md5(content).hexdigest()


def tar(files, mode="w"):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=mode) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def lay_down(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


class Python2Pickler(pickle._Pickler):
    """CIFAR was pickled by Python 2, whose one string type holds both the keys and the pixels."""

    def save_string(self, text):
        content = text.encode() if isinstance(text, str) else text
        self.write(pickle.BINSTRING + struct.pack("<i", len(content)) + content)

    dispatch = pickle._Pickler.dispatch | {str: save_string, bytes: save_string}


def miniature_parts(name):
    random = np.random.default_rng(0)

    def part(file):
        labels = random.integers(0, 10, 6).astype(np.uint8)
        if "idx1" in file:
            return struct.pack(">2i", 0x801, 6) + labels.tobytes()
        if "idx3" in file:
            return struct.pack(">4i", 0x803, 6, 28, 28) + random.bytes(6 * 28 * 28)
        prefix = "fine_" if name == "cifar100" else ""
        batch = {f"{prefix}labels": labels.tolist(), "coarse_labels": [0] * 6}
        batch["data"] = random.integers(0, 256, (6, 3072), np.uint8)
        pickled = io.BytesIO()
        Python2Pickler(pickled, 2).dump({f"{prefix}label_names": list("abcdefghij")} if "meta" in file else batch)
        return pickled.getvalue().replace(b"numpy._core", b"numpy.core")

    return {file: part(file) for file in OFFICIAL[name].parts}


class Host(ThreadingHTTPServer):
    """Serves `files` on the loopback interface, after working through its list of `faults`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Answer)
        self.files, self.faults, self.requests, self.closing = {}, [], 0, threading.Event()


class Answer(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        fault = self.server.faults.pop() if self.server.faults else None
        if fault == "refusal":
            return self.send_error(503)
        content = b"<html>Sign in</html>" if fault == "page" else self.server.files[self.path[1:]]
        self.send_response(200)
        if fault != "no length":
            self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[:100] if fault in ("stall", "cut") else content)
        if fault == "stall":
            self.server.closing.wait()

    def log_message(self, *_):
        pass


@pytest.fixture
def host(monkeypatch, tmp_path):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(sources, "cache_folder", lambda: tmp_path / "cache")
    monkeypatch.setattr(downloads, "PAUSE_SECONDS", 0)
    with Host() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture
def parts(host, monkeypatch):
    """Make miniatures the official data, served by `host` alone, and give their unpacked files."""
    unpacked = {}
    for name, real in OFFICIAL.items():
        files = miniature_parts(name)
        unpacked[name] = {f"{real.subfolder}/{file}": content for file, content in files.items()}
        if name == "fashion-mnist":
            packed = {f"{file}.gz": gzip.compress(content) for file, content in files.items()}
        else:
            packed = {real.archives[0].name: tar(unpacked[name], "w:gz")}
        host.files |= packed
        address = f"http://127.0.0.1:{host.server_port}"
        archives = tuple(downloads.Archive(f"{address}/{file}", md5(content)) for file, content in packed.items())
        checksums = {file: md5(content) for file, content in files.items()}
        monkeypatch.setitem(OFFICIAL, name, replace(real, archives=archives, parts=checksums))
    return unpacked


def fetched(tmp_path, name="cifar10"):
    return prepared(tmp_path / "data", "nas/sources", name)


def test_addresses_and_checksums_are_torchvisions():
    for name in ("cifar10", "cifar100"):
        reader = READERS[name]
        assert OFFICIAL[name].archives == (downloads.Archive(reader.url, reader.tgz_md5),)
        listed = [[reader.meta["filename"], reader.meta["md5"]], *reader.test_list, *reader.train_list]
        assert list(map(list, OFFICIAL[name].parts.items())) == listed
    reader = READERS["fashion-mnist"]
    expected = tuple(downloads.Archive(reader.mirrors[0] + file, checksum) for file, checksum in reader.resources)
    assert OFFICIAL["fashion-mnist"].archives == expected


@pytest.mark.parametrize("name", READERS)
def test_a_download_is_read_as_torchvision_reads_it_and_made_once(tmp_path, host, parts, monkeypatch, name):
    dataset = fetched(tmp_path, name)
    monkeypatch.setattr(torchvision.datasets.cifar, "check_integrity", lambda *_: True)
    root = lay_down(tmp_path / "torchvision", parts[name])
    for split, train in ((dataset.train, True), (dataset.test, False)):
        expected = READERS[name](root, train=train)
        assert pictures_of(split) == [picture.tobytes() for picture, _ in expected]
        assert split.labels.tolist() == [label for _, label in expected]
        assert list(dataset.classes) == expected.classes
    assert (dataset.channels, dataset.size) == BUILT_IN_DATASETS[name][:2]
    fetched(tmp_path, name)
    assert host.requests == len(OFFICIAL[name].archives)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("stall", "timed out"),
        ("cut", "has MD5"),
        ("refusal", "503"),
        ("page", f"MD5 {md5(b'<html>Sign in</html>')}, not [0-9a-f]{{32}}"),
    ],
)
def test_a_failing_download_ends_leaves_nothing_and_recovers(tmp_path, host, parts, monkeypatch, fault, cause):
    host.faults = ["refusal", fault, fault, fault]  # taken from the end
    with monkeypatch.context() as patch, pytest.raises(NasError, match=rf"{cause}.*save it as .*cifar-10-python"):
        patch.setattr(downloads, "TIMEOUT_SECONDS", 0.1 if fault == "stall" else 30)
        fetched(tmp_path)
    assert not contents(tmp_path)
    assert len(fetched(tmp_path).train) == 30
    assert host.requests == 5


def test_a_cut_archive_from_an_earlier_run_is_replaced_and_a_whole_one_is_used(tmp_path, host, parts):
    first, second = "cifar-10-python.tar.gz", "cifar-100-python.tar.gz"
    lay_down(tmp_path / "cache/downloads", {first: host.files[first][:500], second: host.files[second]})
    assert len(fetched(tmp_path, "cifar100").train) == 6 and host.requests == 0
    assert len(fetched(tmp_path, "cifar10").train) == 30 and host.requests == 1


@pytest.mark.parametrize("fault", [None, "no length"])
def test_an_oversized_download_is_cut_off(tmp_path, host, parts, monkeypatch, fault):
    host.faults = [fault] * 3
    monkeypatch.setattr(downloads, "MAX_BYTES", 1000)
    with pytest.raises(NasError, match="limit of 1,000 bytes"):
        fetched(tmp_path)


@pytest.mark.parametrize("name", READERS)
def test_a_users_copy_is_read_however_it_is_packed(tmp_path, host, parts, name):
    bare = {Path(file).name: content for file, content in parts[name].items()}
    if name == "fashion-mnist":
        repacked = {f"{file}.gz": gzip.compress(content, 1) for file, content in bare.items()}
    else:
        repacked = {OFFICIAL[name].archives[0].name.removesuffix(".gz"): tar({"../outside": b"x", **parts[name]})}
    fingerprints = set()
    for number, files in enumerate((parts[name], bare, repacked)):
        source = lay_down(tmp_path / str(number), files)
        fingerprints.add(prepared(tmp_path / "data", source, name).fingerprint)
        assert len(contents(source)) == len(files)
    assert host.requests == 0 and not list(tmp_path.rglob("outside"))
    assert fingerprints == {fetched(tmp_path, name).fingerprint}


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.mkdir, ()


def test_a_file_without_the_official_checksum_is_never_unpickled(tmp_path, parts):
    altered = pickle.dumps(MakesAFolder(tmp_path / "ran"))
    source = lay_down(tmp_path / "source", parts["cifar10"] | {"cifar-10-batches-py/batches.meta": altered})
    with pytest.raises(NasError, match=f"batches.meta has MD5 {md5(altered)}, not"):
        prepared(tmp_path / "data", source, "cifar10")
    assert not (tmp_path / "ran").exists()


def test_a_users_incomplete_copy_is_refused(tmp_path, host, parts):
    archive = "cifar-10-python.tar.gz"
    (tmp_path / "source").mkdir()
    with pytest.raises(NasError, match=f"lacks batches.meta.*must hold {archive}"):
        prepared(tmp_path / "data", tmp_path / "source", "cifar10")
    for content in (host.files[archive][:5000], b"<html>"):
        with pytest.raises(NasError, match=f"^Cannot read .*{archive}: [^\n]+$"):
            prepared(tmp_path / "data", lay_down(tmp_path / "source", {archive: content}), "cifar10")


def test_the_sample_is_balanced_and_shares_no_picture_between_its_splits(tmp_path):
    sample = fetched(tmp_path, "fashion-mnist-sample")
    assert (sample.channels, sample.size, len(sample.classes)) == BUILT_IN_DATASETS[sample.name]
    assert np.bincount(sample.train.labels).tolist() == [500] * 10
    assert np.bincount(sample.test.labels).tolist() == [100] * 10
    assert not set(pictures_of(sample.train)) & set(pictures_of(sample.test))


@pytest.mark.skipif(not DEBIAN_FASHION.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_the_sample_is_what_its_script_cuts_from_the_real_files(tmp_path):
    cut(DEBIAN_FASHION, tmp_path / "again.npz")
    np.testing.assert_equal(dict(np.load(tmp_path / "again.npz")), dict(np.load(SAMPLE)))


def test_the_first_stored_format_is_still_read():
    dataset = Dataset.open(Path(__file__).parent / "fixtures/dataset-v1")
    assert dataset.classes == ("dark", "light") and dataset.train.labels.tolist() == [0, 0, 1, 1]
    assert np.asarray(dataset.test.picture(1)).tolist() == [[200] * 8] * 8


def jpeg(key):
    content = io.BytesIO()
    noise(key, (60, 45)).save(content, "JPEG")
    return content.getvalue()


# The devkit's numbers are not in the order of the WordNet ids, and two real classes share the name "crane".
SYNSETS = [(1, "n03126707", "crane", 0), (2, "n01440764", "tench, Tinca tinca", 0), (3, "n02012849", "crane", 0)]
TRUTH = [3, 1, 2, 2, 1]
TRAINING = {wnid: {f"{wnid}_{n}.JPEG": jpeg((wnid, n)) for n in (2, 10, 1)} for _, wnid, _, _ in SYNSETS}
VALIDATION = {f"ILSVRC2012_val_{n:08}.JPEG": jpeg(n) for n in (4, 1, 5, 3, 2)}


@pytest.fixture
def archives():
    fields = [("ILSVRC2012_ID", "O"), ("WNID", "O"), ("words", "O"), ("gloss", "O"), ("num_children", "O")]
    synsets = [(*names, "a gloss", children) for *names, children in [*SYNSETS, (4, "n00001740", "entity", 3)]]
    meta = io.BytesIO()
    savemat(meta, {"synsets": np.array(synsets, fields)[:, None]})
    devkit = {imagenet.META: meta.getvalue(), imagenet.GROUND_TRUTH: "".join(f"{n}\n" for n in TRUTH).encode()}
    return {
        imagenet.TRAIN: tar({f"{wnid}.tar": tar(files) for wnid, files in TRAINING.items()}),
        imagenet.VALIDATION: tar(VALIDATION),
        imagenet.DEVKIT: tar({f"ILSVRC2012_devkit_t12/data/{name}": data for name, data in devkit.items()}, "w:gz"),
    }


@pytest.mark.parametrize("layout", ["archives", "class folders", "flat validation folder"])
def test_imagenet_is_read_in_place_as_torchvision_reads_it(tmp_path, archives, monkeypatch, capsys, layout):
    monkeypatch.setattr(torchvision.datasets.imagenet, "_verify_archive", lambda *_: None)
    unpacked = lay_down(tmp_path / "torchvision", archives)
    crop = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224), np.asarray])
    expected = [torchvision.datasets.ImageNet(unpacked, split, transform=crop) for split in ("train", "val")]
    folders = {str(path): content for path, content in contents(unpacked).items() if path.suffix == ".JPEG"}
    flat = {f"val/{name}": content for name, content in VALIDATION.items()} | {
        imagenet.DEVKIT: archives[imagenet.DEVKIT]
    }
    flat |= {name: content for name, content in folders.items() if name.startswith("train")}
    files = {"archives": archives, "class folders": folders, "flat validation folder": flat}[layout]

    dataset = prepared(tmp_path / "data", lay_down(tmp_path / "source", files), "imagenet")
    for split, reference in zip((dataset.train, dataset.test), expected, strict=True):
        assert split.labels.tolist() == reference.targets
        for index, (picture, _) in enumerate(reference):
            assert np.abs(np.asarray(split.picture(index), int) - picture).max() <= 1
    named = ("n01440764 tench", "n02012849 crane", "n03126707 crane")
    assert list(dataset.classes) == (expected[0].wnids if layout == "class folders" else list(named))
    assert dataset.large and dataset.mean == (0.485, 0.456, 0.406)
    assert len(contents(tmp_path / "source")) == len(files)
    assert sum(map(len, contents(tmp_path / "data").values())) < 3000
    assert "the whole ImageNet has 1,000 classes" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        (imagenet.TRAIN, None, "lacks ILSVRC2012_img_train.tar: register at"),
        (imagenet.VALIDATION, None, "lacks ILSVRC2012_img_val.tar"),
        (imagenet.DEVKIT, None, "lacks ILSVRC2012_devkit"),
        (imagenet.TRAIN, lambda content: content[: len(content) // 2], "is the download complete"),
        (imagenet.DEVKIT, lambda content: content[:100], "devkit .* is damaged"),
        (imagenet.VALIDATION, lambda _: tar({"one.JPEG": jpeg(0)}), "1 validation pictures, but the devkit has 5"),
    ],
)
def test_an_incomplete_imagenet_is_refused(tmp_path, archives, name, change, cause):
    content = archives.pop(name)
    source = lay_down(tmp_path / "source", archives | ({name: change(content)} if change else {}))
    with pytest.raises(NasError, match=cause):
        prepared(tmp_path / "data", source, "imagenet")


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("imagenet", {}, r"image-net\.org.*datasets\.imagenet\.source"),
        ("mine", {}, "mine is not built in"),
        ("fashion-mnist-sample", {"size": 32}, "size is 32, but these pictures have 28"),
    ],
)
def test_what_the_project_cannot_supply(tmp_path, name, options, cause):
    with pytest.raises(NasError, match=cause):
        prepared(tmp_path, "nas/sources", name, **options)
