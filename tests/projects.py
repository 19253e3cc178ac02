"""Running commands in a project as a user would, with this environment active and nothing of the user's own set-up."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
RELEASE_FIXTURES = ROOT / "tests/fixtures/release-0.1.0"


def command(folder, *words, check=True, **variables):
    """Run a command in a folder. Its output and its errors are both in `.stdout`."""
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "GIT_CONFIG_GLOBAL": os.devnull,
        **variables,
    }
    result = subprocess.run(
        list(map(str, words)), cwd=folder, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    assert not (check and result.returncode), result.stdout
    return result


def nas(folder, *words, **options):
    """The installed `nas` command, which this checkout stands in for."""
    return command(folder, sys.executable, "-P", "-m", "nas", *words, **{"PYTHONPATH": str(ROOT), **options})
