"""The steps, against torch's own optimisers and exact autograd."""

import copy
import math

import pytest
import torch
from tiny_runs import CPU, random_batch, tiny_network, tiny_settings, tiny_supernet
from torch import nn
from torch.func import functional_call
from torch.nn import functional as F
from torch.nn.utils import clip_grad_norm_, parameters_to_vector
from torch.testing import assert_close

from nas.kernels import TORCH_BACKEND
from nas.kernels.precision import resolve_precision
from nas.training.schedules import search_rates, training_rates
from nas.training.steps import SearchStep, TrainStep


def assert_same_state(model, expected):
    assert_close(model.state_dict(), expected.state_dict(), rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("grad_clip", [5.0, 0.001])
def test_search_steps_equal_those_of_torchs_optimisers(grad_clip):
    settings = tiny_settings(search={"grad_clip": grad_clip, "edge_normalisation": True})
    supernet = tiny_supernet(settings).double()
    twin = copy.deepcopy(supernet)
    step = SearchStep(supernet, settings.search, CPU, TORCH_BACKEND)
    sgd = torch.optim.SGD(twin.weights(), 0.0, momentum=0.9, weight_decay=3e-4)
    adam = torch.optim.Adam(twin.architecture(), 6e-4, (0.5, 0.999), weight_decay=1e-3)

    def update(optimiser, batch):
        twin.zero_grad()
        F.cross_entropy(twin(batch[0]), batch[1]).backward()
        clip_grad_norm_(optimiser.param_groups[0]["params"], grad_clip)
        optimiser.step()

    for index, (lr, dropout, warm_up) in enumerate([(0.025, 0.3, True), (0.02, 0.2, False), (0.01, 0.1, False)]):
        weight_batch, alpha_batch = random_batch(index, torch.float64), random_batch(index + 10, torch.float64)
        step.set_rates(lr=lr, dropout=dropout)
        torch.manual_seed(index)
        step(*[weight_batch] if warm_up else [weight_batch, alpha_batch])

        sgd.param_groups[0]["lr"] = lr
        twin.dropout.fill_(dropout)
        torch.manual_seed(index)
        if not warm_up:
            update(adam, alpha_batch)
        update(sgd, weight_batch)
        assert_same_state(supernet, twin)


def test_training_steps_equal_those_of_torchs_optimiser_and_are_tallied():
    network = tiny_network().double()
    twin = copy.deepcopy(network)
    step = TrainStep(network, tiny_settings(evaluate={"label_smoothing": 0.1}).evaluate, CPU, TORCH_BACKEND)
    step.set_rates(lr=0.03, drop_path=0.25)
    twin.drop_path.fill_(0.25)
    sgd = torch.optim.SGD(twin.parameters(), 0.03, momentum=0.9, weight_decay=3e-4)
    losses, mistakes = [], 0
    for index in range(3):
        images, labels = random_batch(index, torch.float64)
        torch.manual_seed(index)
        step((images, labels))

        torch.manual_seed(index)
        sgd.zero_grad()
        logits, auxiliary = twin(images, auxiliary=True)
        loss = F.cross_entropy(logits, labels, label_smoothing=0.1)
        (loss + 0.4 * F.cross_entropy(auxiliary, labels, label_smoothing=0.1)).backward()
        clip_grad_norm_(twin.parameters(), 5.0)
        sgd.step()
        losses.append(loss.item())
        mistakes += int((logits.argmax(1) != labels).sum())
    assert_same_state(network, twin)
    expected = {"train_loss": sum(losses) / 3, "train_error": 100 * mistakes / 18}
    assert step.tallies["train"].read("train") == pytest.approx(expected)


class Smooth(nn.Module):
    """A supernet in miniature with no kinks, so that a finite difference can be held against the exact derivative."""

    def __init__(self, weights_matter=True):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Flatten(), nn.Linear(192, 6), nn.BatchNorm1d(6, affine=False))
        self.head = nn.Linear(6, 4)
        self.alpha = nn.Parameter(torch.randn(4))
        self.weights_matter, self.passes = weights_matter, []

    def forward(self, images, backend=None):
        x = self.layers(images)
        mixed = torch.stack([x, x.tanh(), x.sin(), x.sigmoid()], -1) @ self.alpha.softmax(0).to(x.dtype)
        logits = self.head(mixed) * self.weights_matter + self.alpha
        self.passes.append({"random": torch.rand(()).item(), "bfloat16": torch.is_autocast_enabled("cpu")})
        return logits

    def weights(self):
        return [*self.layers.parameters(), *self.head.parameters()]

    def architecture(self):
        return [self.alpha]


def second_order_step(model, **search):
    settings = tiny_settings(search={"second_order": True, "lr": 0.5, "weight_decay": 0.1, **search})
    return SearchStep(model, settings.search, CPU, TORCH_BACKEND)


def test_second_order_gradient_and_its_correction_match_exact_autograd():
    model, training, validation = Smooth().double(), random_batch(1, torch.float64), random_batch(2, torch.float64)
    step = second_order_step(model, grad_clip=0.01)  # the look-ahead must not be clipped
    step.sgd.velocity.normal_(std=0.05)

    def loss(weights, batch):
        return F.cross_entropy(functional_call(model, weights, batch[0]), batch[1])

    weights = {name: weight for name, weight in model.named_parameters() if name != "alpha"}
    gradients = torch.autograd.grad(loss(weights, training), list(weights.values()), create_graph=True)
    momenta = step.sgd.velocity.split([weight.numel() for weight in weights.values()])
    unrolled = {
        name: weight - 0.5 * (0.9 * momentum.view_as(weight) + gradient + 0.1 * weight)
        for (name, weight), gradient, momentum in zip(weights.items(), gradients, momenta, strict=True)
    }
    (exact,) = torch.autograd.grad(loss(unrolled, validation), model.alpha)
    (direct,) = torch.autograd.grad(loss({k: w.detach() for k, w in unrolled.items()}, validation), model.alpha)

    found = step.unrolled_gradient(training, validation)
    # What remains is the central difference's own error, of the order of the square of its step, 0.01.
    assert (found - exact).norm() < 1e-3 * exact.norm()
    assert (found - exact).norm() < 1e-3 * (exact - direct).norm()
    assert (exact - direct).norm() > 0.05 * exact.norm()


def test_second_order_correction_is_zero_when_v_is():
    model, validation = Smooth(weights_matter=False).double(), random_batch(2, torch.float64)
    found = second_order_step(model).unrolled_gradient(random_batch(1, torch.float64), validation)
    (direct,) = torch.autograd.grad(F.cross_entropy(model(validation[0]), validation[1]), model.alpha)
    assert_close(found, direct, rtol=1e-12, atol=0)


def test_second_order_probes_share_their_masks_and_run_in_float32():
    model = Smooth()
    second_order_step(model, precision="bfloat16")(random_batch(1), random_batch(2))
    assert [entry["bfloat16"] for entry in model.passes] == [True, True, False, False, True]
    draws = [entry["random"] for entry in model.passes]
    assert draws[2] == draws[3]
    assert len(set(draws)) == 4


def test_second_order_leaves_weights_momentum_and_statistics_as_they_were():
    supernet = tiny_supernet(tiny_settings())
    step = second_order_step(supernet)
    step(random_batch(0), random_batch(1))
    before, momentum = copy.deepcopy(supernet.state_dict()), step.sgd.velocity.clone()
    assert step.unrolled_gradient(random_batch(2), random_batch(3)).any()
    assert_close(supernet.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(step.sgd.velocity, momentum)
    assert all(parameter.requires_grad and parameter.grad is None for parameter in supernet.parameters())


def test_each_update_asks_only_for_its_own_gradients():
    model, asked = Smooth(), []
    model.register_forward_hook(lambda *_: asked.append((model.alpha.requires_grad, model.head.weight.requires_grad)))
    SearchStep(model, tiny_settings().search, CPU, TORCH_BACKEND)(random_batch(0), random_batch(1))
    assert asked == [(True, False), (False, True)]


def test_bfloat16_is_used_on_the_cpu_only_when_asked_for():
    assert [resolve_precision(name, CPU) for name in ("auto", "tf32", "bfloat16")] == ["float32", "float32", "bfloat16"]
    weights = {}
    for precision in ("float32", "bfloat16"):
        network = tiny_network()
        TrainStep(network, tiny_settings(evaluate={"precision": precision}).evaluate, CPU, TORCH_BACKEND)(
            random_batch(0)
        )
        weights[precision] = parameters_to_vector(network.parameters())
    assert not torch.equal(weights["bfloat16"], weights["float32"])
    assert_close(weights["bfloat16"], weights["float32"], rtol=0, atol=0.05)


def test_search_rates():
    settings = tiny_settings(stage2={"t": 25, "dropout": 0.4}, search={"final_lr": 0.001})
    search = settings.search.model_copy(update={"warmup": 10})
    rates = [search_rates(settings.stage2, search, epoch) for epoch in range(25)]
    assert [rates[e]["dropout"] for e in (0, 9, 10, 15)] == pytest.approx([0.384, 0.24, 0.4, 0.4 / math.e])

    sgd = torch.optim.SGD([torch.zeros(1)], 0.025)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(sgd, 25, 0.001)
    for rate in rates:
        assert rate["lr"] == pytest.approx(cosine.get_last_lr()[0])
        sgd.step()
        cosine.step()


def test_training_rates():
    small = tiny_settings(evaluate={"epochs": 600, "lr": 0.025}).evaluate
    assert training_rates(small, 0, 96) == {"lr": 0.025, "drop_path": 0.0}
    assert training_rates(small, 300, 96) == pytest.approx({"lr": 0.0125, "drop_path": 0.15})
    large = tiny_settings(evaluate_large={"epochs": 250, "lr": 0.5, "lr_batch": 1024, "warmup": 5}).evaluate_large
    lrs = [training_rates(large, epoch, 1024)["lr"] for epoch in (0, 1, 4, 5, 54, 249)]
    assert lrs == pytest.approx([0.1, 0.2, 0.5, 0.5, 0.4, 0.5 / 245])
    assert training_rates(large, 5, 128)["lr"] == 0.0625
