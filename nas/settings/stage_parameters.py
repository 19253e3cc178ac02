"""The parameters that each pipeline stage's result depends on."""

from typing import Any

from nas.settings.model import STAGES, Recipe, Settings


def select_stage_parameters(settings: Settings) -> dict[str, dict[str, Any]]:
    """By stage name. Defaults are filled in, so a key that params.yaml omits is tracked too."""
    runtime = {"runtime": settings.runtime.dump_result_keys()}
    parameters = {
        f"search{number}": settings.model_dump(include={"seed", f"stage{number}", "search"}) | runtime
        for number in STAGES
    }
    for number in STAGES[:-1]:
        parameters[f"prune{number}"] = settings.model_dump(
            include={f"stage{number}": {"t"}, f"stage{number + 1}": {"o"}}
        )
    recipe_keys = set(Recipe.model_fields)
    return parameters | {
        "derive": settings.model_dump(include={"derive"}),
        "recipe": settings.model_dump(include={"evaluate": recipe_keys, "evaluate_large": recipe_keys}) | runtime,
        # Of the datasets' definitions, the report shows only ImageNet's source.
        "report": settings.model_dump(exclude={"runtime": True, "datasets": settings.datasets.keys() - {"imagenet"}}),
    }
