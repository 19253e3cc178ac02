"""Predicting, exporting and the Python API, with the examples in docs/using-a-model.md."""

import ast
import csv
import json
import os
import re
import shlex
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import yaml
from PIL import Image

from nas.commands.predict import predict as predict_command
from nas.datasets import Dataset
from nas.datasets.pictures import preparation_for
from nas.deploy import Prediction, Unreadable, build_network, export_model, load_model, predict, prediction
from nas.errors import NasError
from nas.models import Network, Task
from nas.models.storage import TrainedModel, save_model
from nas.space import OPERATIONS, Genotype, read_cell

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/using-a-model.md").read_text(encoding="utf-8")
CLASSES = ["=1+1", 'say "猫", <b>', "plain"]
EVERY_OPERATION = Genotype.of(
    [("sep_conv_3x3", 0), ("cbam", 1), ("double_pool_3x3", 0), ("dil_conv_5x5", 2), ("skip_connect", 1), ("bam", 3)],
    [("skip_connect", 0), ("bam", 1), ("avg_pool_3x3", 0), ("sep_conv_5x5", 1), ("max_pool_3x3", 0), ("cbam", 1)],
)


def example(containing, language="python"):
    (block,) = (text for text in re.findall(f"```{language}\n(.*?)```", PAGE, re.S) if containing in text)
    return block


def trained(genotype, size):
    """Untrained in fact, but with statistics of its own, so that different pictures get different answers."""
    torch.manual_seed(0)
    network = Network(Task(3, size, 3, (0.5, 0.4, 0.3), (0.2, 0.3, 0.4)), genotype, 3, 4, node_attention=True)
    with torch.no_grad():
        for _ in range(20):
            network(torch.rand(8, 3, 1, 1) * torch.rand(8, 3, size, size))
    return TrainedModel(network.eval(), CLASSES, preparation_for(3, size))


def write_pictures(folder, names):
    generator = np.random.default_rng(0)
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((generator.random(3) * generator.integers(256, size=(30, 41, 3))).astype("uint8")).save(
            folder / name
        )
    return [folder / name for name in names]


def expected_answer(model, path):
    pixels = np.array(Image.open(path).resize((13, 13), Image.Resampling.BILINEAR))
    with torch.no_grad():
        probabilities = model.network(torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255).softmax(1)[0]
    return CLASSES[probabilities.argmax()], pytest.approx(float(probabilities.max()), abs=1e-4)


@pytest.fixture(scope="module")
def model():
    return trained(read_cell("p-darts"), 13)


@pytest.fixture
def model_file(model, tmp_path):
    save_model(tmp_path / "model.safetensors", model.network, model.classes, model.preparation)
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("files_worth_a_process", [1, 1000], ids=["processes", "threads"])
def test_each_file_gets_its_own_answer_across_batches(model, tmp_path, monkeypatch, request, files_worth_a_process):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))  # the kernels apply the patched count
    for name, value in {"PIXELS_IN_A_BATCH": 0, "SMALLEST_BATCH": 3, "BATCHES_IN_A_ROUND": 2}.items():
        monkeypatch.setattr(prediction, name, value)
    monkeypatch.setattr(prediction, "FILES_WORTH_A_PROCESS", files_worth_a_process)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    paths = write_pictures(tmp_path, [f"{index // 7}/{index:02}.png" for index in range(20)])
    damaged = [paths[1], *paths[6:12]]  # one among good ones, and a whole round
    for path in damaged:
        path.write_bytes(path.read_bytes()[:200])

    results = list(predict(model, tmp_path))
    assert [result.path for result in results] == paths
    assert [result.path for result in results if isinstance(result, Unreadable)] == damaged
    answers = {result.path: (result.name, result.probability) for result in results if isinstance(result, Prediction)}
    assert answers == {path: expected_answer(model, path) for path in answers}
    assert len(set(answers.values())) == 13


def test_odd_names_stay_text_in_every_format(model, model_file, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = write_pictures(Path(), ["=cmd().png", 'a, "b" 猫.png', "two\nlines\x1b[0m.png"])
    answers = [expected_answer(model, path) for path in paths]

    def printed(**options):
        predict_command(model_file, paths, device="cpu", **options)
        return capsys.readouterr().out

    assert json.loads(printed(as_json=True)) == [
        {"path": str(path), "class": name, "probability": probability}
        for path, (name, probability) in zip(paths, answers, strict=True)
    ]
    rows = list(csv.DictReader(printed(as_csv=True).splitlines(keepends=True)))
    assert [row["path"] for row in rows] == ["'=cmd().png", str(paths[1]), str(paths[2])]
    assert [(row["class"].removeprefix("'"), float(row["probability"])) for row in rows] == answers
    lines = [line.split("\t") for line in printed().splitlines()]
    assert [line[0] for line in lines] == ["=cmd().png", str(paths[1]), r"two\nlines\x1b[0m.png"]
    assert [(name, float(probability)) for _, name, probability in lines] == answers


def test_unreadable_files_are_all_named_and_the_rest_classified(model_file, tmp_path, capsys):
    good, *bad = write_pictures(tmp_path / "photos", ["a.png", "b.jpg", "c.png"])
    for path in bad:
        path.write_bytes(b"")
    with pytest.raises(NasError, match="2 of 3 files could not be read"):
        predict_command(model_file, [tmp_path / "photos"])
    printed = capsys.readouterr()
    assert [line.split("\t")[0] for line in printed.out.splitlines()] == [str(good)]
    assert all(str(path) in printed.err for path in bad)


def test_unsupported_files_in_a_directory_are_named_and_fail_the_command(model_file, tmp_path, capsys):
    (image,) = write_pictures(tmp_path / "images", ["a.png"])
    image.with_name("scan.dcm").write_bytes(bytes(128) + b"DICM")
    image.with_name("dangling.png").symlink_to("missing.png")
    image.with_name("notes.txt").write_text("not an image")
    with pytest.raises(NasError, match="2 of 3 files could not be read"):
        predict_command(model_file, [image.parent])
    assert re.findall(r"images/(\S+):", capsys.readouterr().err) == ["scan.dcm", "dangling.png"]


def test_replaced_classifier_needs_matching_class_names(model_file, tmp_path):
    model, (image,) = load_model(model_file), write_pictures(tmp_path, ["a.png"])
    model.network.classifier = torch.nn.Linear(model.network.classifier.in_features, 2)
    with pytest.raises(NasError, match=r"2 logits, but model\.classes has 3 names"):
        export_model(model, tmp_path / "model.pt2")
    with pytest.raises(NasError, match=r"2 logits, but model\.classes has 3 names"):
        list(predict(model, image))
    assert not (tmp_path / "model.pt2").exists()
    assert next(predict(replace(model, classes=["x", "y"]), image)).name in ("x", "y")


def test_nothing_to_predict_is_an_error(model_file, tmp_path):
    with pytest.raises(NasError, match="no pictures"):
        predict_command(model_file, [tmp_path])
    with pytest.raises(NasError, match=r"missing\.png"):
        predict_command(model_file, [tmp_path / "missing.png"])


@pytest.mark.parametrize(("suffix", "size"), [(".onnx", 13), (".pt2", 70)])
def test_every_operation_exports_for_any_batch(tmp_path, suffix, size):
    model, path = trained(EVERY_OPERATION, size), tmp_path / f"猫 model{suffix}"
    export_model(model, path)
    assert list(tmp_path.iterdir()) == [path]
    assert os.fsencode(ROOT) + b"/" not in path.read_bytes()
    if suffix == ".onnx":
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        notes = session.get_modelmeta().custom_metadata_map

        def exported(images):
            return torch.from_numpy(session.run(["logits"], {"images": images.numpy()})[0])
    else:
        notes = {"classes": "", "preparation": ""}
        exported = torch.export.load(path, extra_files=notes).module()
    assert (json.loads(notes["classes"]), json.loads(notes["preparation"])) == (CLASSES, model.preparation)
    for batch in 1, 2, 33:
        images = torch.rand(batch, 3, size, size)
        torch.testing.assert_close(exported(images), model.network(images), atol=1e-4, rtol=1e-4)


class Unfaithful(torch.nn.Linear):
    def forward(self, images):
        return super().forward(images.mean((2, 3))) + torch.compiler.is_exporting()


class Untraceable(torch.nn.Linear):
    def forward(self, images):
        return super().forward(images.mean((2, 3))) * (2 if images.sum() > 0 else 1)


@pytest.mark.parametrize(
    ("network", "message"), [(Unfaithful, "differ from the model's"), (Untraceable, "cannot export")]
)
def test_a_failed_export_leaves_the_older_file(model, tmp_path, capsys, network, message):
    path = tmp_path / "model.pt2"
    path.write_text("older")
    with pytest.raises(NasError, match=message):
        export_model(replace(model, network=network(3, 3)), path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "older")
    assert capsys.readouterr().err == ""


def test_export_never_writes_over_the_model(model_file):
    with pytest.raises(NasError, match=r"\.onnx or \.pt2"):
        export_model(load_model(model_file), model_file)


def test_a_built_network_has_the_published_size_and_refuses_what_cannot_fit():
    assert sum(weight.numel() for weight in build_network("p-darts", 10).parameters()) == 3_433_798
    with pytest.raises(NasError, match="mean has 1 values"):
        build_network("p-darts", 10, mean=[0.5])
    with pytest.raises(NasError, match="at least 3 cells"):
        build_network("p-darts", 10, cells=2)


def test_the_pages_training_loop_learns(capsys):
    torch.manual_seed(0)
    exec(example("build_network("), {})
    losses = [float(line) for line in capsys.readouterr().out.split()]
    assert losses[-1] < 0.8 * losses[0]


def test_the_pages_operation_goes_from_search_to_export_in_a_new_project(tmp_path):
    project = tmp_path / "project"
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

    def run(*command, cwd=project):
        # The installed `nas`, which must hand over to the project's own copy.
        command = [sys.executable, "-P", "-m", *command] if command[0] == "nas" else command
        environment = os.environ | {"PATH": path} | ({"PYTHONPATH": str(ROOT)} if "nas" in command else {})
        done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run("nas", "init", "project", "darts", "smoke", cwd=tmp_path)
    (project / "nas/models/my_operations.py").write_text(example("class CrossConv"), encoding="utf-8")
    table, entry = project / "nas/space/operations.py", example('"cross_conv_7":')
    table.write_text(table.read_text(encoding="utf-8").replace("OPERATIONS = {\n", "OPERATIONS = {\n" + entry))
    params = yaml.safe_load((project / "params.yaml").read_text(encoding="utf-8"))
    params["search"]["operations"] = ["none", "skip_connect", "cross_conv_7"]  # few, so that the new one gets chosen
    params["stage3"]["o"] = 3
    (project / "params.yaml").write_text(yaml.safe_dump(params))
    run("dvc", "repro", "evaluate")
    assert "cross_conv_7" in (project / "runs/genotype.json").read_text()
    assert "cross_conv_7" not in OPERATIONS
    folder = project / "runs/evaluate/fashion-mnist-sample-0"
    with pytest.raises(NasError, match="cross_conv_7"):
        load_model(folder)

    # As files, the test images get the answers that the evaluation gave them.
    test = Dataset.open(project / "data/prepared/fashion-mnist-sample").test
    (project / "photos").mkdir()
    for index in range(len(test)):
        test.picture(index).save(project / f"photos/{index:04}.png")
    test.picture(0).resize((90, 70)).save(project / "photo.jpg")
    predict_line, *_ = (shlex.split(line) for line in example("nas predict", "sh").splitlines())
    photo, *names = (line.split("\t")[1] for line in run(*predict_line).splitlines())
    details = json.loads((folder / "details.json").read_text())
    answers = Counter(zip(test.labels.tolist(), map(details["classes"].index, names), strict=True))
    assert answers == {(label, predicted): count for label, predicted, count in details["confusion"]}
    assert run(sys.executable, "-c", example("load_model(")).splitlines()[-1] == photo

    for line in example("nas export", "sh").splitlines():
        assert run(*shlex.split(line)).startswith("Wrote model.")
    without_us = (
        "import sys; sys.modules['nas'] = None\n" + example("import onnxruntime") + example("torch.export.load")
    )
    from_onnx, from_pt2 = run(sys.executable, "-c", without_us).splitlines()
    assert from_onnx == photo
    assert set(ast.literal_eval(from_pt2)) <= set(details["classes"])
