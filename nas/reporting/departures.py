"""How a run's settings differ from those in its method's paper."""

from collections.abc import Sequence
from typing import Any

from nas.presets import dotted, load_preset, spelt
from nas.presets.method_names import METHODS
from nas.reporting.published import BENCHMARKS
from nas.reporting.records import Evaluation, SearchRecord
from nas.reporting.tables import Row, Table
from nas.reporting.values import counted
from nas.settings import STAGES, Recipe, Settings, is_large, recipe_section

# These say which runs are made and where, not how.
_NOT_SETTINGS = ("method", "seed", "runtime.", "datasets.", "evaluate.datasets", "evaluate.seeds")


def paper_settings(method: str) -> Settings | None:
    return load_preset(method) if method in METHODS else None


def recipe_name(evaluation: Evaluation) -> str:
    return recipe_section(is_large(evaluation.run["image_size"]))


def departures_table(settings: Settings, paper: Settings, evaluations: Sequence[Evaluation]) -> Table:
    """Every setting that the run used and that is not the paper's."""
    unused = {"evaluate", "evaluate_large"} - {recipe_name(evaluation) for evaluation in evaluations}
    unused |= {f"stage{number}" for number in STAGES if settings.stage(number).t == paper.stage(number).t == 0}
    ours, theirs = dict(dotted(settings.model_dump())), dict(dotted(paper.model_dump()))
    for section in {"evaluate", "evaluate_large"} - unused:
        precisions = {_get_precision(settings, run) for run in evaluations if recipe_name(run) == section}
        # The presets say auto, and all official code trains in float32.
        ours[f"{section}.precision"], theirs[f"{section}.precision"] = ", ".join(sorted(precisions)), "float32"
    rows: list[Row] = [
        {"Setting": key, "This run": _shown(key, value), "The paper": _shown(key, theirs[key])}
        for key, value in ours.items()
        if not key.startswith(_NOT_SETTINGS) and key.partition(".")[0] not in unused and value != theirs[key]
    ]
    return Table("departures", "Settings that differ from the paper's", {"": rows})


def _get_precision(settings: Settings, evaluation: Evaluation) -> str:
    """The precision that an evaluation trained in, as far as its record tells."""
    precision = evaluation.run.get("precision", getattr(settings, recipe_name(evaluation)).precision)
    if precision != "auto":
        return str(precision)
    return "float32" if evaluation.run["device"] in ("cpu", "mps") else "bfloat16 if the GPU supports it"


def build_implementation_table(settings: Settings, evaluations: Sequence[Evaluation]) -> Table:
    """The differences from the official DARTS, P-DARTS and PC-DARTS code that no setting removes."""
    differences = [
        ("Batch-norm statistics", "re-estimated on training images before the last test", "running averages"),
        ("Reported epoch", "the last", "on CIFAR, the last; PC-DARTS also logs its best"),
        ("Gradient of α", f"norm clipped at {settings.search.grad_clip:g}", "clipped only by P-DARTS"),
        ("Batches for α", "shuffled once per epoch", "DARTS and PC-DARTS draw one at random at each step"),
        ("Short last training batch", "not used", "used in evaluation"),
    ]
    if any(is_large(evaluation.run["image_size"]) for evaluation in evaluations):
        differences += [
            ("ImageNet presets", "PC-DARTS's recipe for every method", "DARTS: batch 128, lr 0.1, ×0.97 per epoch"),
            ("ImageNet auxiliary head", "one batch norm", "P-DARTS has two"),
            ("Large JPEGs", "decoded at reduced scale before the crop", "decoded at full size"),
        ]
    rows: list[Row] = [dict(zip(("Aspect", "Here", "The official code"), row, strict=True)) for row in differences]
    return Table("implementation", "Differences from the official DARTS, P-DARTS and PC-DARTS code", {"": rows})


def _shown(key: str, value: Any) -> str:
    return "all" if value is None and key.endswith("images_per_epoch") else spelt(value)


def shortfalls(
    settings: Settings, paper: Settings, search: SearchRecord, evaluations: Sequence[Evaluation]
) -> list[str]:
    """A sentence for the search, and for each dataset's training, if it was smaller than the paper's."""
    sentences = []
    benchmark = BENCHMARKS[paper.search.dataset]
    half = benchmark.train_images // 2
    images = min(settings.search.images_per_epoch or half, search.stages[0].run["train_images"] // 2)
    epochs = sum(paper.stage(number).t for number in STAGES)
    ours, theirs = settings.stage3, paper.stage3
    if search.epochs * images < epochs * half or ours.l < theirs.l or ours.c < theirs.c:
        sentences.append(
            f"The search ran {counted(search.epochs, 'epoch')} of {images:,} images from {settings.search.dataset}, "
            f"ending at {_shape(ours.l, ours.c)}. "
            f"The paper's runs {epochs} epochs of {half:,} from {benchmark.title}, "
            f"ending at {_shape(theirs.l, theirs.c)}."
        )
    for evaluation in {evaluation.dataset: evaluation for evaluation in evaluations}.values():
        recipe, full = (getattr(source, recipe_name(evaluation)) for source in (settings, paper))
        sentences += _training_shortfall(evaluation, recipe, full)
    return sentences


def _training_shortfall(evaluation: Evaluation, recipe: Recipe, paper: Recipe) -> list[str]:
    available = evaluation.run["train_images"]
    images = min(recipe.images_per_epoch or available, available)
    if recipe.epochs * images >= paper.epochs * available and recipe.l >= paper.l and recipe.c >= paper.c:
        return []
    return [
        f"On {evaluation.dataset}, a network of {_shape(recipe.l, recipe.c)} trained for "
        f"{counted(recipe.epochs, 'epoch')} of {images:,} images. "
        f"The paper trains {_shape(paper.l, paper.c)} for {paper.epochs} epochs of a whole dataset."
    ]


def _shape(cells: int, channels: int) -> str:
    return f"{counted(cells, 'cell')} and {counted(channels, 'channel')}"
