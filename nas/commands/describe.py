"""`nas describe`"""

import json
from typing import Annotated

from typer import Argument, Option

from nas.console import say
from nas.errors import NasError, suggest
from nas.files import PREPARED_DIRECTORY
from nas.space import read_cell, state_name


def describe(
    cell: Annotated[str, Argument(help="A cell's name, a genotype.json, or a file with Genotype(...) text.")],
    dataset: Annotated[str, Option(help="A built-in dataset, or one under data/prepared/.")] = "cifar10",
    cells: Annotated[int | None, Option(min=1, max=200, help="Default: 20, or 14 for large images.")] = None,
    channels: Annotated[int | None, Option(min=1, max=512, help="Default: 36, or 48 for large images.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show a cell, and the size of the network that stacks it."""
    from nas.datasets import Dataset
    from nas.settings import BUILT_IN_DATASETS

    genotype = read_cell(cell)
    if dataset in BUILT_IN_DATASETS:
        shape = tuple(BUILT_IN_DATASETS[dataset])
    elif (folder := PREPARED_DIRECTORY / dataset).is_dir():
        prepared = Dataset.open(folder)
        shape = prepared.channels, prepared.size, len(prepared.classes)
    else:
        raise NasError(
            f"--dataset {dataset!r} is neither built in nor prepared under {PREPARED_DIRECTORY}/; "
            f"{suggest(dataset, BUILT_IN_DATASETS)}"
        )

    from nas.models import Network, Task, count_macs, count_parameters
    from nas.presets import preset_values
    from nas.settings import recipe_section

    task = Task(shape[0], shape[1], shape[2])
    paper = preset_values("ppcatt", "paper")[recipe_section(task.large)]
    network = Network(task, genotype, cells or paper["l"], channels or paper["c"])
    params, macs = count_parameters(network), count_macs(network)
    if as_json:
        say(json.dumps({"params": params, "macs": macs, "genotype": genotype.to_dict()}))
        return
    for kind, edges in [("normal", genotype.normal), ("reduction", genotype.reduce)]:
        say(f"{kind} cell")
        for node in range(len(edges) // 2):
            terms = (f"{operation} of {_name(source)}" for operation, source in edges[2 * node : 2 * node + 2])
            say(f"  {_name(node + 2)} = {' + '.join(terms)}")
    say(f"\n{genotype.to_text()}\n")
    say(f"{network.cells} cells from {network.channels} channels on {dataset}, without the auxiliary head:")
    say(f"  {params:,} parameters\n  {macs:,} multiply-adds an image")


def _name(state: int) -> str:
    return state_name(state) if state < 2 else f"node {state_name(state)}"
