"""Makes the runs that studies lack, through the same stage scripts as the pipeline."""

import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from nas.console import say
from nas.errors import NasError
from nas.parent_process import get_child_environment
from nas.presets.editing import write_yaml
from nas.space import Genotype
from nas.studies.catalogue import all_steps
from nas.studies.lab import Lab, Study
from nas.studies.plan import Plan
from nas.studies.store import RunStore, StudyStep

# Runs `stages/SCRIPT.py` with these arguments and options.
Launch = Callable[[str, Sequence[str | int], dict[str, Path]], None]
PARAMETERS_FILE = "params.yaml"


def make_missing(studies: Sequence[Study], plan: Plan, store: RunStore, launch: Launch) -> None:
    """Searches come first, since only then is it known which trainings there are."""
    for scripts in (("search", "derive"), ("evaluate",)):
        steps = all_steps(Lab(study, plan, store) for study in studies)
        missing = [(title, step) for title, step in steps if step.script in scripts and not step.done]
        for index, (title, step) in enumerate(missing, 1):
            say(f"\n[{index}/{len(missing)}] {title}: {' '.join(map(str, step.calls[-1]))}")
            try:
                make(step, store.data, launch)
            except NasError as error:
                raise NasError(f"{title}: {error}") from None


def make(step: StudyStep, data: Path, launch: Launch) -> None:
    """Fill a step's folder."""
    params = step.folder / PARAMETERS_FILE
    if isinstance(step.start, Genotype):
        step.start.write(step.folder / "genotype.json")
    elif step.start:
        shutil.copytree(step.start, step.folder, dirs_exist_ok=True)
    write_yaml(params, step.settings.model_dump(mode="json"))
    for script, *arguments in step.calls:
        with_data = {"data": data} if script in ("search", "evaluate") else {}
        launch(str(script), arguments, {"params": params, "runs": step.folder, **with_data})


def in_new_processes(launcher: str) -> Launch:
    """As DVC would start them, so that each run's time and memory are its own, and evaluations take the launcher."""

    def launch(script: str, arguments: Sequence[str | int], options: dict[str, Path]) -> None:
        start = launcher if script == "evaluate" and launcher != "python" else shlex.quote(sys.executable)
        words = ["-m", f"stages.{script}", *map(str, arguments), *(f"--{key}={path}" for key, path in options.items())]
        # The launcher is a piece of shell, as in dvc.yaml, and may name variables such as $SLURM_NNODES.
        command = f"{start} {shlex.join(words)}"
        if status := subprocess.run(command, shell=True, env=get_child_environment(), check=False).returncode:
            raise NasError(f"stages.{script} ended with status {status}; its parameters are in {options['params']}")

    return launch
