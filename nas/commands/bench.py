"""`nas bench`"""

import json
from importlib.util import find_spec
from typing import Annotated, Literal

from typer import Argument, Option

from nas.console import say
from nas.errors import NasError

WORKLOADS = (
    "Search steps: stage1, stage2, stage3 (together: stages, the default); warmup1, warmup2, warmup3 (warmup); "
    "p-darts, darts, darts-v2, pc-darts, attss-darts, dam-darts (methods). "
    "The final network: training, inference, inference1 (final); imagenet. Everything: all."
)


def bench(
    workloads: Annotated[list[str] | None, Argument(help=WORKLOADS)] = None,
    batch: Annotated[int | None, Option(min=1, help="Images in a batch, in place of the workload's own.")] = None,
    size: Annotated[int | None, Option(min=8, max=1024, help="Pixels along an image's side.")] = None,
    cells: Annotated[int | None, Option(min=3, max=1000, help="Cells in the network.")] = None,
    p: Annotated[float | None, Option("--p", help="The share of channels that a search's operations see.")] = None,
    device: Annotated[Literal["auto", "cpu", "cuda", "mps"], Option(help="Where both sides run.")] = "auto",
    ours_only: Annotated[bool, Option("--ours-only", help="Leave out the textbook.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON in place of a table.")] = False,
    verify: Annotated[
        bool, Option("--verify", help="Qualify each back end, and project the paper's run, as Markdown.")
    ] = False,
    minutes: Annotated[float, Option(min=0, help="The time limit of --verify.")] = 9.5,
    kernels: Annotated[
        bool, Option("--kernels", help="Count the Triton kernels' launches, bytes and registers; needs no GPU.")
    ] = False,
) -> None:
    """Time and weigh steps beside the textbook baseline.

    Each side runs in a fresh process with the same threads. Where the textbook would need more than is free, or more
    than 16 GB on a CPU, both sides get fewer cells.
    """
    from nas.bench.workloads import choose

    if verify:
        if workloads or cells or p or ours_only or as_json or kernels:
            raise NasError("--verify chooses its own workloads, and takes only --batch, --size, --device and --minutes")
        from nas.bench.verification import format_verification, verify_backends

        say(format_verification(verify_backends(device, minutes, batch, size)))
    elif kernels:
        if ours_only or as_json:
            raise NasError("--kernels takes only workloads, --batch, --size, --cells and --p")
        if not find_spec("triton"):
            raise NasError("--kernels needs the triton package, which torch installs on Linux")
        from nas.bench.kernel_analysis import format_analysis

        say(format_analysis(choose(workloads or ["stages", "training"], batch, size, cells, p)))
    else:
        from nas.bench.results import as_dict, as_text
        from nas.bench.run import run_benchmark

        machine, results = run_benchmark(choose(workloads or ["stages"], batch, size, cells, p), device, not ours_only)
        say(json.dumps(as_dict(machine, results), indent=1) if as_json else as_text(machine, results))
