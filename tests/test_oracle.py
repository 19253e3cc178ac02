"""The real models and steps against the textbook's: in float64, with the same weights, batches and masks."""

import random
from functools import partial

import pytest
import torch
from spaces import ATTENTION_SPACE, DARTS_SPACE
from torch.nn import functional as F
from twins import make_twins

from nas.bench.textbook import backbone, network, steps, supernet
from nas.kernels import TORCH_BACKEND
from nas.models import Network, Supernet, Task
from nas.presets import preset_values
from nas.settings import validate
from nas.space import Candidates, EdgeOps, Genotype, edges, random_genotype, read_cell
from nas.training.steps import SearchStep, TrainStep

CPU = torch.device("cpu")
CLASSES = 5
EVERY_OPERATION = (*DARTS_SPACE, "double_pool_3x3", "cbam", "bam")

# A method's preset, then what differs: the image's channels and size, operations kept on each edge, and any setting.
SEARCHES = {
    "ppcatt-stage-1": ("ppcatt", {"c": 8, "p": 0.25, "dropout": 0.0}),
    "ppcatt-pruned-odd-size": ("ppcatt", {"image": (1, 11), "kept": (3, 3), "nodes": 4, "l": 4, "u": 2, "c": 6}),
    "ppcatt-one-sampled-channel": ("ppcatt", {"p": 0.1, "c": 3, "image": (3, 10)}),
    "ppcatt-narrow-attention": ("ppcatt", {"kept": (2, 2), "p": 0.9, "c": 10, "attention_ratio": 2}),
    "ppcatt-large-stem": ("ppcatt", {"image": (3, 70), "kept": (2, 3), "c": 5, "p": 0.5}),
    "p-darts": ("p-darts", {"kept": (5, 5)}),
    "darts": ("darts", {"l": 2, "u": 1}),
    "darts-v2": ("darts-v2", {"kept": (3, 4), "dropout": 0.3}),
    "pc-darts": ("pc-darts", {"nodes": 3, "kept": (4, 4), "c": 8}),
    "attss-darts": ("attss-darts", {"c": 6}),
    "dam-darts": ("dam-darts", {"c": 8, "image": (3, 9)}),
    "dam-darts-six-nodes": ("dam-darts", {"nodes": 6, "kept": (1, 2), "l": 2, "u": 1, "c": 8}),
    "three-reductions-one-channel": ("p-darts", {"l": 5, "u": 2, "c": 1, "kept": (2, 3), "image": (1, 13)}),
    "everything-at-once": (
        "ppcatt",
        {"operations": EVERY_OPERATION, "kept": (1, 5), "image": (2, 9), "c": 5, "nodes": 3, "p": 0.6}
        | {"edge_attention": True, "edge_normalisation": True, "second_order": True},
    ),
}

SOME_NODES_UNUSED = Genotype(
    (("skip_connect", 0), ("max_pool_3x3", 1), ("max_pool_3x3", 1), ("sep_conv_5x5", 2), ("bam", 3), ("bam", 3)),
    (4,),
    (("skip_connect", 0), ("cbam", 1), ("double_pool_3x3", 1), ("skip_connect", 2), ("dil_conv_3x3", 0), ("cbam", 3)),
    (2, 4),
)
# The cell, the image's channels and size, cells, channels, node attention.
NETWORKS = {
    "p-darts": (read_cell("p-darts"), (3, 32), 4, 4, False),
    "darts-7x7-head": (read_cell("darts-v2"), (1, 28), 3, 3, True),
    "large-stem": (read_cell("pc-darts-imagenet"), (3, 224), 3, 4, False),
    "large-stem-odd-size": (read_cell("darts-v1"), (3, 67), 3, 5, False),
    "attention-space-odd-size": (random_genotype(ATTENTION_SPACE, 6, seed=0), (3, 13), 3, 5, True),
    "part-of-the-nodes-as-output": (SOME_NODES_UNUSED, (2, 10), 3, 1, False),
}


def task_of(channels, size):
    return channels, size, CLASSES, (0.5, 0.4, 0.3)[:channels], (0.2, 0.3, 0.25)[:channels]


def random_batch(task, images=4):
    return torch.rand(images, task.channels, task.size, task.size).double(), torch.randint(CLASSES, (images,))


def unsettled(model):
    """In float64, and away from a start where every scale is 1, every shift 0 and every operation as likely."""
    for parameter in model.double().parameters():
        parameter.detach().add_(0.2 * torch.randn_like(parameter))
    return model


def both(real, textbook):
    """Call both, with the same random numbers."""
    with torch.random.fork_rng([]):
        found = real()
    return found, textbook()


def assert_same(found, expected, what):
    torch.testing.assert_close(found, expected, rtol=1e-8, atol=1e-8, msg=lambda message: f"{what}: {message}")


def assert_same_state(links):
    for link in links:
        assert_same(*link.values(), link.name)


def assert_same_gradients(links):
    for link in links:
        gradients = link.values(lambda tensor: torch.zeros_like(tensor) if tensor.grad is None else tensor.grad)
        assert_same(*gradients, f"gradient of {link.name}")


def supernets(method, changes):
    settings = validate(preset_values(method))
    changes = {"l": 3, "u": 1, "c": 4, "nodes": 2, "lr": 0.05, "alpha_lr": 0.05, "grad_clip": 0.5} | changes
    stage, search = (
        section.model_copy(update={key: value for key, value in changes.items() if hasattr(section, key)})
        for section in (settings.stage3, settings.search)
    )
    draw, space = random.Random(0), search.operations

    def survivors():
        kept = draw.sample(space, draw.randint(*changes["kept"])) if "kept" in changes else space
        return tuple(sorted(kept, key=space.index))

    candidates = Candidates(*(tuple(EdgeOps(*edge, survivors()) for edge in edges(search.nodes)) for _ in range(2)))
    task = task_of(*changes.get("image", (3, 8)))
    real = unsettled(Supernet(Task(*task), stage, search, candidates))
    textbook = supernet.Supernet(backbone.Images(*task), stage, search, candidates).double()
    real.dropout.fill_(stage.dropout)
    textbook.set_dropout(stage.dropout)
    return real, textbook, search


@pytest.mark.parametrize("case", SEARCHES)
def test_a_search_equals_the_textbooks(case):
    torch.manual_seed(0)
    real, textbook, search = supernets(*SEARCHES[case])
    links = make_twins(real, textbook)

    images, labels = random_batch(real.task)
    logits = both(lambda: real(images), lambda: textbook(images))
    assert_same(*logits, "logits")
    for side in logits:
        F.cross_entropy(side, labels).backward()
    assert_same_gradients(links)
    assert_same_state(links)

    real.zero_grad()
    start = torch.cat([logits.detach().flatten() for logits in real.architecture()])
    real_step, textbook_step = SearchStep(real, search, CPU, TORCH_BACKEND), steps.SearchStep(textbook, search)
    for lr, warming_up in (0.05, True), (0.04, False), (0.03, False):
        real_step.set_rates(lr)
        textbook_step.sgd.param_groups[0]["lr"] = lr
        batches = [random_batch(real.task) for _ in range(1 if warming_up else 2)]
        both(partial(real_step, *batches), partial(textbook_step, *batches))
    assert_same_state(links)
    assert (torch.cat([logits.flatten() for logits in real.architecture()]) - start).abs().max() > 0.01
    assert_same(real.eval()(images), textbook.eval()(images), "logits in evaluation")


@pytest.mark.parametrize("case", NETWORKS)
def test_final_training_equals_the_textbooks(case):
    torch.manual_seed(0)
    genotype, image, cells, channels, node_attention = NETWORKS[case]
    arguments = genotype, cells, channels, True, node_attention
    real = unsettled(Network(Task(*task_of(*image)), *arguments))
    textbook = network.Network(backbone.Images(*task_of(*image)), *arguments).double()
    real.drop_path.fill_(0.3)
    textbook.set_drop_path(0.3)
    links = make_twins(real, textbook)

    images, labels = random_batch(real.task)
    outputs = both(lambda: real(images, auxiliary=True), lambda: textbook(images))
    assert_same(*outputs, "logits")
    for logits, auxiliary_logits in outputs:
        (F.cross_entropy(logits, labels) + F.cross_entropy(auxiliary_logits, labels)).backward()
    assert_same_gradients(links)
    assert_same_state(links)

    real.zero_grad()
    recipe = validate(preset_values("ppcatt")).recipe(real.task.large)
    real_step, textbook_step = TrainStep(real, recipe, CPU, TORCH_BACKEND), steps.TrainStep(textbook, recipe)
    for _ in range(3):
        batch = random_batch(real.task)
        both(partial(real_step, batch), partial(textbook_step, batch))
    assert_same_state(links)
    assert_same(real.eval()(images), textbook.eval()(images)[0], "logits in evaluation")


def test_the_textbooks_partial_channels_are_pc_darts_shuffle():
    edge = supernet.MixedEdge(["skip_connect"], c=12, stride=1, p=0.25)
    x = torch.rand(2, 12, 3, 3)
    assert torch.equal(edge(x, torch.ones(1)), F.channel_shuffle(x, 4))
