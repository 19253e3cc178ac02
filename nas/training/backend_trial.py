"""The subprocess of qualification: checks a back end's primitives and a whole step against float64, then times it."""

import copy
import json
import random
import re
import statistics
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from subprocess import CalledProcessError

import torch
from torch import Tensor

from nas import kernels
from nas.files import write_text
from nas.kernels import Backend, Precision
from nas.kernels.agreement import Agreement, Results, compare_results, get_worst
from nas.kernels.conformance import CASES, RELATIVE_FLOORS, Shape, check_primitive
from nas.models import Network, Supernet, Task
from nas.parent_process import exit_with_supervisor
from nas.presets import merged, preset_values
from nas.settings import Search, Settings
from nas.space import Candidates, EdgeOps, edges, read_cell
from nas.training import devices
from nas.training.cuda_graph import Batch
from nas.training.inference import Inference
from nas.training.memory import peak_memory_mb, reset_peak_memory
from nas.training.qualification import Candidate, TrialResult, TrialSettings
from nas.training.steps import SearchStep, Step, TrainStep

PRIMITIVE_SHAPE = Shape(images=21, channels=18, height=13, width=10, stride=2)  # no tile or block is full
CELL_COUNT = 3
CLASS_COUNT = 10
DROP_RATE = 0.25  # of dropout and of drop path
GENOTYPE = "p-darts"
# Relative noise on the weights in the calibration runs. It exceeds the unit roundoff, so that these runs move more
# activations across a ReLU's kink than any correct back end does.
PERTURBATIONS: dict[Precision, float] = {"float32": 2**-19, "tf32": 2**-10, "bfloat16": 2**-8}
CALIBRATION_RUNS = 3
TIMING_SECONDS = 0.5


def draw_candidates(search: Search, operation_count: int) -> Candidates:
    """A seeded draw of operations for each edge, as uneven as pruning leaves them."""
    generator = random.Random(0)

    def draw_operations() -> tuple[str, ...]:
        return tuple(sorted(generator.sample(search.operations, operation_count), key=search.operations.index))

    def draw_cell() -> tuple[EdgeOps, ...]:
        return tuple(EdgeOps(source, node, draw_operations()) for source, node in edges(search.nodes))

    return Candidates(draw_cell(), draw_cell())


class Trial:
    def __init__(self, settings: TrialSettings) -> None:
        self.settings, self.device = settings, torch.device(settings.device)
        # α stays put, because Adam would turn the rounding of a near-zero gradient into a full update.
        overrides = {"stage3": {"l": CELL_COUNT, "u": 1}, "search": {"alpha_lr": 1e-12}}
        self.paper = paper = Settings.model_validate(merged(preset_values("ppcatt", "paper"), overrides))
        torch.manual_seed(0)
        task = Task(3, settings.image_size, CLASS_COUNT)
        self.model: Supernet | Network
        if settings.work == "search":
            self.model = Supernet(task, paper.stage3, paper.search, draw_candidates(paper.search, paper.stage3.o))
        else:
            self.model = Network(task, read_cell(GENOTYPE), CELL_COUNT, paper.evaluate.c, auxiliary=True)
        shape = settings.batch_size, 3, task.size, task.size
        batch_count = 2 if settings.work == "search" else 1
        self.batches = [(torch.rand(shape), torch.randint(CLASS_COUNT, shape[:1])) for _ in range(batch_count)]

    def check(self, backend: Backend) -> Iterator[Agreement]:
        """Float32 is always checked: tests run in it, and lower precisions round too much to reveal a small fault."""
        for precision in dict.fromkeys(("float32", self.settings.precision)):
            for name in CASES:
                yield check_primitive(name, PRIMITIVE_SHAPE, 0, backend, self.device, precision)
            yield self.check_step(backend, precision)

    def check_step(self, backend: Backend, precision: Precision) -> Agreement:
        torch_backend = kernels.TORCH_BACKEND
        expected = self._run_step(torch_backend, "float32", torch.float64)
        rounded = [self._run_step(torch_backend, precision, seed=seed) for seed in range(CALIBRATION_RUNS)]
        return compare_results(self._run_step(backend, precision), expected, rounded, RELATIVE_FLOORS[precision])

    def measure(self, backend: Backend, error_ratio: float) -> TrialResult:
        """Time whole steps of a copy of the model, as a run takes them."""
        reset_peak_memory(self.device)
        step, batches = self._create_step(backend, self.settings.precision), self._get_batches(torch.float32)
        seconds = statistics.median(devices.timings(self.device, lambda: step(*batches), TIMING_SECONDS, tries=5))
        launch_count = devices.count_launches(self.device, lambda: step(*batches))
        return TrialResult(None, False, error_ratio, seconds, launch_count, peak_memory_mb(self.device))

    def _run_step(
        self, backend: Backend, precision: Precision, dtype: torch.dtype = torch.float32, seed: int | None = None
    ) -> Results:
        """With a `seed`, the weights are perturbed first."""
        step = self._create_step(backend, precision, dtype)
        if seed is not None:
            weights = step.weights.read()
            noise = torch.randn(len(weights), generator=torch.Generator().manual_seed(seed)).to(weights)
            step.weights.write(weights * (1 + PERTURBATIONS[precision] * noise))
        devices.seed_torch(self.device, "trial")
        step.run_eager(*self._get_batches(dtype))
        state = step.get_named_state()  # after one step from zero, the optimizers' moments are the gradients
        losses: dict[str, Tensor] = {name: tally.sums[0] for name, tally in step.tallies.items()}
        results = {"loss": losses} | {kind: state[kind] for kind in ("momentum", "α moment", "buffer") if kind in state}
        if isinstance(step.model, Network):
            images, _ = self._get_batches(dtype)[0]
            results["logits"] = {"evaluation mode": Inference(step.model.eval(), backend, batch_count=1)(images)}
        return results

    def _create_step(self, backend: Backend, precision: Precision, dtype: torch.dtype = torch.float32) -> Step:
        model, changes = copy.deepcopy(self.model).to(self.device, dtype), {"precision": precision, "weight_decay": 0}
        step: Step
        if isinstance(model, Supernet):
            step = SearchStep(model, self.paper.search.model_copy(update=changes), self.device, backend)
            step.set_rates(self.paper.search.lr, dropout=DROP_RATE)
        else:
            step = TrainStep(model, self.paper.evaluate.model_copy(update=changes), self.device, backend)
            step.set_rates(self.paper.evaluate.lr, drop_path=DROP_RATE)
        return step

    def _get_batches(self, dtype: torch.dtype) -> list[Batch]:
        return [(images.to(self.device, dtype), labels.to(self.device)) for images, labels in self.batches]


def run_trial(candidate: Candidate, settings: TrialSettings) -> TrialResult:
    backend, trial = kernels.create_backend(candidate.backend, candidate.launch_config), Trial(settings)
    agreements = []
    for agreement in trial.check(backend) if candidate.backend != "torch" else []:
        if not agreement.passed:
            return TrialResult(f"it disagrees with float64: {agreement}", error_ratio=min(agreement.ratio, 1e9))
        agreements.append(agreement)
    torch.backends.cudnn.benchmark = True  # as in a run; the checks would not repay it
    return trial.measure(backend, get_worst(agreements).ratio if agreements else 0.0)


def main() -> None:
    exit_with_supervisor()
    candidate, settings = Candidate(**json.loads(sys.argv[1])), TrialSettings(**json.loads(sys.argv[2]))
    try:
        if torch.device(settings.device).type == "cuda":
            torch.cuda.set_device(settings.device)
        result = run_trial(candidate, settings)
    except Exception as error:
        summary = f"{type(error).__name__}: {str(error).strip().partition('\n')[0]}"
        # A full disk, missing Python headers, or a full or busy GPU say nothing about the back end.
        is_transient = isinstance(error, OSError | CalledProcessError) or bool(
            re.search("out of memory|ALLOC_FAILED|busy", summary)
        )
        result = TrialResult(f"its trial failed ({summary})", is_transient)
    write_text(Path(sys.argv[3]), json.dumps(asdict(result)))


if __name__ == "__main__":
    main()
