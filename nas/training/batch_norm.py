"""Re-estimates batch norm's statistics for the final weights.

Running averages lag behind the weights, and after a short training they can leave a good network at chance.
"""

import itertools

from torch.optim.swa_utils import update_bn

from nas.datasets import Loader
from nas.kernels import Backend
from nas.kernels.precision import use_tf32
from nas.models import Network
from nas.training.optimisers import preserved

MIN_BATCHES = 8
MAX_BATCHES = 32


def count_batches(loader: Loader) -> int:
    return min(max(len(loader), MIN_BATCHES), MAX_BATCHES)


def reestimate_statistics(network: Network, loader: Loader, backend: Backend) -> None:
    """Average the statistics of some training batches, in float32 and without drop path."""
    epochs = (loader.epoch(epoch) for epoch in itertools.count())
    batches = itertools.islice(itertools.chain.from_iterable(epochs), count_batches(loader))
    pass_backend = network.register_forward_pre_hook(lambda _, args, __: (args, {"backend": backend}), with_kwargs=True)
    with pass_backend, preserved([network.drop_path]), use_tf32("float32"):
        network.drop_path.zero_()
        update_bn(batches, network)
