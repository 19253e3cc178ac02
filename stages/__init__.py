"""One thin script per DVC stage: `python -m stages.NAME`."""

from nas.parent_process import exit_with_supervisor

# Before a stage's imports, which take seconds: a parent that is killed in that time could not be identified later.
exit_with_supervisor()
