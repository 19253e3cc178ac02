"""Child processes exit when their parent is killed."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
from projects import ROOT
from tiny_runs import STOPPED_STAGE, enter_project, python, tiny_settings, write_params

TIMEOUT_SECONDS = 60
# Each parent starts a child that creates the file `started` and then sleeps.
SLEEP = "import pathlib, time; pathlib.Path('started').touch(); time.sleep(600)"
PARENT_SCRIPTS = {
    "fresh process": f"from nas.fresh_process import in_fresh_process as run; run(exec, {SLEEP!r}, if_killed='')",
    "worker pool": "from joblib import delayed; from nas.datasets.worker_pool import create_worker_pool; "
    f"create_worker_pool(2)([delayed(exec)({SLEEP!r})] * 2)",
    "study run": "import shlex, sys; from nas.studies.running import in_new_processes; "
    f"in_new_processes(shlex.join([sys.executable, '-c', 'import stages; ' + {SLEEP!r}]))('evaluate', [], {{}})",
}


def wait_until(predicate):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def kill_and_wait_for_descendants(arguments, directory, is_started, signal_number, **variables):
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | variables
    parent, descendants = subprocess.Popen(arguments, cwd=directory, env=environment), []
    try:
        wait_until(is_started)
        descendants = psutil.Process(parent.pid).children(recursive=True)
        assert descendants
        parent.send_signal(signal_number)
        wait_until(lambda: not any(map(is_running, descendants)))
    finally:
        parent.kill()
        parent.wait()
        for process in filter(is_running, descendants):
            process.kill()


@pytest.mark.parametrize("name", PARENT_SCRIPTS)
def test_children_exit_with_killed_parent(tmp_path, name):
    arguments = [sys.executable, "-c", PARENT_SCRIPTS[name]]
    kill_and_wait_for_descendants(arguments, tmp_path, (tmp_path / "started").exists, signal.SIGKILL)


def test_stage_exits_with_dvc_and_the_rerun_resumes(tmp_path, monkeypatch):
    enter_project(tmp_path, monkeypatch)
    write_params(tmp_path, tiny_settings(evaluate={"epochs": 100_000}))
    # The second command keeps a shell between DVC and the stage, as a launcher script does.
    (tmp_path / "dvc.yaml").write_text(f"stages: {{train: {{cmd: '{sys.executable} -m stages.evaluate toy 0; true'}}}}")
    (tmp_path / ".dvc").mkdir()
    (tmp_path / ".dvc/config").write_text("[core]\nno_scm = true\ncheck_update = false\n")
    arguments = [sys.executable, "-m", "dvc", "repro"]
    variables = {"NAS_KERNELS": "torch", "DVC_SITE_CACHE_DIR": str(tmp_path / "state")}

    def has_checkpoint():
        return any(tmp_path.glob("checkpoints/*/state.safetensors"))

    kill_and_wait_for_descendants(arguments, tmp_path, has_checkpoint, signal.SIGTERM, **variables)
    rerun = python(STOPPED_STAGE, "SIGKILL", "step", 1, "stages.evaluate", "toy", 0, NAS_KERNELS="torch")
    assert "resuming" in rerun.stdout


def test_stage_started_by_hand_outlives_its_shell(tmp_path):
    script = "import stages, pathlib, time; time.sleep(1.5); pathlib.Path('finished').touch()"
    command = f'{sys.executable} -c "{script}" & sleep 0.7'
    subprocess.run(command, shell=True, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True)
    wait_until((tmp_path / "finished").exists)
