"""What params.yaml may hold. The file's own comments say what each key means.

To add a parameter, give a section a field with a default and a description, like `Runtime.backend`. Every preset and
every older params.yaml then has the default, and `nas preset` and `nas init` write the key with that description.
"""

import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import to_jsonable_python

from nas.errors import suggest
from nas.files import get_project_root
from nas.settings.catalogue import HOW_TO_GET_IMAGENET, SUPPLIED, get_image_size
from nas.space import NONE, OPERATIONS
from nas.space.genotype import MAX_NODES

STAGES = (1, 2, 3)


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


def _distinct[T](values: tuple[T, ...]) -> tuple[T, ...]:
    if not values:
        raise ValueError("is empty")
    if repeated := [value for value, count in Counter(values).items() if count > 1]:
        raise ValueError(f"lists {repeated[0]} twice")
    return values


def _operation(name: str) -> str:
    if name not in OPERATIONS:
        raise ValueError(f"{name!r} is not an operation; {suggest(name, OPERATIONS)}")
    return name


def _dataset_name(name: str) -> str:
    # A name becomes a folder, a quoted word in a command, and part of a DVC stage's name and of a parameter's path.
    if not name.isprintable() or re.search(r"['/\\.:@*?[\]{}]|^[- ]| $|^$", name) or len(name.encode()) > 100:
        raise ValueError(
            f"{name!r} cannot name a dataset: use up to 100 bytes, none of ' / \\ . : @ * ? [ ] {{ }}, and no - or "
            "space in front (the folder in source may have any name)"
        )
    return name


Whole = Annotated[int, Field(ge=0, lt=2**32), BeforeValidator(_not_a_switch)]
Count = Annotated[int, Field(ge=1, lt=2**32), BeforeValidator(_not_a_switch)]
Images = Annotated[int, Field(ge=2, lt=2**32), BeforeValidator(_not_a_switch)]  # batch norm needs two
Depth = Annotated[int, Field(ge=1, le=1000), BeforeValidator(_not_a_switch)]
Width = Annotated[int, Field(ge=1, le=4096), BeforeValidator(_not_a_switch)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_not_a_switch)]
NonNegative = Annotated[float, Field(ge=0), BeforeValidator(_not_a_switch)]
Rate = Annotated[float, Field(ge=0, lt=1), BeforeValidator(_not_a_switch)]
DatasetName = Annotated[str, AfterValidator(_dataset_name)]
DatasetNames = Annotated[tuple[DatasetName, ...], AfterValidator(_distinct)]
# Strict, because DVC names a run after the seed as it is written: 1.0 would not find the folder of 1.
Seeds = Annotated[tuple[Annotated[int, Field(strict=True, ge=0, lt=2**32)], ...], AfterValidator(_distinct)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def collect_field_attribute(cls, attribute: Literal["default", "description"]) -> dict[str, Any]:
        """That attribute of each field that has a default, nested by section as in params.yaml."""
        values = {}
        for name, field in cls.model_fields.items():
            if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
                values[name] = field.annotation.collect_field_attribute(attribute)
            elif not field.is_required():
                values[name] = to_jsonable_python(getattr(field, attribute))
        return values


class Stage(Section):
    l: Depth
    u: Depth
    c: Width
    t: Whole
    o: Count
    p: Annotated[float, Field(gt=0, le=1), BeforeValidator(_not_a_switch)]
    dropout: Rate


class Search(Section):
    dataset: DatasetName
    images_per_epoch: Images | None
    batch_size: Images
    warmup: Whole
    lr: Positive
    final_lr: NonNegative
    momentum: Rate
    weight_decay: NonNegative
    grad_clip: Positive
    alpha_lr: Positive
    alpha_weight_decay: NonNegative
    flip: bool
    precision: Literal["float32", "tf32", "bfloat16"]
    operations: Annotated[tuple[Annotated[str, AfterValidator(_operation)], ...], AfterValidator(_distinct)]
    nodes: Annotated[int, Field(ge=1, le=MAX_NODES), BeforeValidator(_not_a_switch)]
    node_attention: bool
    edge_attention: bool
    attention_ratio: Count
    edge_normalisation: bool
    second_order: bool


class Derive(Section):
    max_skips: Whole | None


class Recipe(Section):
    """How a final network is built and trained."""

    l: Annotated[int, Field(ge=3, le=1000)]
    c: Width
    epochs: Count
    images_per_epoch: Images | None
    batch_size: Images
    lr: Positive
    lr_batch: Count | None
    schedule: Literal["cosine", "linear"]
    warmup: Whole
    momentum: Rate
    weight_decay: NonNegative
    grad_clip: Positive
    flip: bool
    cutout: Whole
    colour_jitter: bool
    autoaugment: bool
    drop_path: Rate
    auxiliary: NonNegative
    label_smoothing: Rate
    node_attention: bool
    precision: Literal["auto", "float32", "tf32", "bfloat16"]


def recipe_section(large: bool) -> str:
    return "evaluate_large" if large else "evaluate"


class Evaluate(Recipe):
    datasets: DatasetNames
    seeds: Seeds


class Runtime(Section):
    device: Literal["auto", "cpu", "cuda", "mps"]
    backend: Literal["auto", "numba", "triton", "torch_compile", "torch"] = Field(
        default="auto", description="numba, triton, torch_compile, torch, or auto: the fastest that is correct here"
    )
    deterministic: bool
    launcher: Annotated[str, Field(pattern=r"\S")]

    def dump_result_keys(self) -> dict[str, Any]:
        """The values whose change repeats a search or an evaluation."""
        return self.model_dump(exclude={"launcher"})


class DatasetSource(Section):
    source: Annotated[str, Field(min_length=1)]
    size: Annotated[int, Field(ge=8, le=1024)] | None = None
    holdout: Annotated[float, Field(gt=0, lt=1)] = 0.2
    holdout_seed: Whole = 0
    skip_unreadable: bool = False

    def resolve_path(self) -> Path:
        """A relative `source` starts at the user's project, since an experiment's copy lacks ignored files."""
        return get_project_root() / self.source


class Settings(Section):
    method: str
    seed: Whole
    stage1: Stage
    stage2: Stage
    stage3: Stage
    search: Search
    derive: Derive
    evaluate: Evaluate
    evaluate_large: Recipe
    runtime: Runtime
    datasets: dict[DatasetName, DatasetSource]

    def stage(self, number: int) -> Stage:
        return {1: self.stage1, 2: self.stage2, 3: self.stage3}[number]

    def recipe(self, large: bool) -> Recipe:
        return getattr(self, recipe_section(large))

    def get_image_size(self, dataset: str) -> int:
        return get_image_size(dataset, self.datasets[dataset].size)

    @property
    def selected_datasets(self) -> dict[str, str]:
        """Each dataset that the pipeline uses, with a key that names it."""
        keys = {self.search.dataset: "search.dataset"}
        return keys | {name: "evaluate.datasets" for name in self.evaluate.datasets if name not in keys}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self._check_stages()
        self._check_operation_counts()
        self._check_rates()
        self._check_datasets()
        return self

    def _check_stages(self) -> None:
        if self.stage3.t == 0:
            raise ValueError("stage3.t is 0, but the cells come from stage 3: only stages 1 and 2 can be left out")
        for number in STAGES:
            stage, name = self.stage(number), f"stage{number}"
            if stage.t and stage.u >= stage.l:
                raise ValueError(
                    f"{name}.u ({stage.u}) must be less than {name}.l ({stage.l}), or no reduction cell is searched"
                )
            if 0 < stage.t <= self.search.warmup:
                raise ValueError(
                    f"{name}.t ({stage.t}) must be more than search.warmup ({self.search.warmup}), "
                    "or the architecture is never trained"
                )

    def _check_operation_counts(self) -> None:
        offered, origin = len(self.search.operations), "search.operations"
        for number in STAGES:
            stage, key = self.stage(number), f"stage{number}.o"
            if number > 1 and self.stage(number - 1).t:
                if stage.o > offered:
                    raise ValueError(f"{key} ({stage.o}) cannot be more than the {offered} of {origin}")
                offered, origin = stage.o, key
            elif stage.t and stage.o != offered:
                reason = "the first stage takes them all" if number == 1 else f"stage{number - 1}.t is 0"
                raise ValueError(f"{key} is {stage.o} but must be {offered}, as in {origin}, since {reason}")
        if offered == 1 and NONE in self.search.operations:
            raise ValueError("stage3.o must be at least 2 while search.operations has none, or edges are left empty")

    def _check_rates(self) -> None:
        if self.search.final_lr > self.search.lr:
            raise ValueError(f"search.final_lr ({self.search.final_lr}) is more than search.lr ({self.search.lr})")
        for name, recipe in (("evaluate", self.evaluate), ("evaluate_large", self.evaluate_large)):
            if recipe.warmup >= recipe.epochs:
                raise ValueError(f"{name}.warmup ({recipe.warmup}) must be less than {name}.epochs ({recipe.epochs})")

    def _check_datasets(self) -> None:
        for name, key in self.selected_datasets.items():
            if name not in self.datasets:
                raise ValueError(f"{key} names {name!r}, which is not under datasets; {suggest(name, self.datasets)}")
            source = self.datasets[name].source
            if source.startswith("~"):
                raise ValueError(f"datasets.{name}.source starts with ~, which is not expanded: give the full path")
            if name == "imagenet" and source == SUPPLIED:
                raise ValueError(f"ImageNet cannot be downloaded for you: {HOW_TO_GET_IMAGENET}")
