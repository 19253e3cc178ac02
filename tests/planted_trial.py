"""Qualification's subprocess with one planted fault: `python planted_trial.py FAULT TRIAL_ARGUMENTS...`."""

import os
import signal
import sys
import time


def plant_wrong_small_layer():
    """Only the gates of the narrowest cell get a wrong gradient, and only for their smallest weight matrix."""
    from nas.kernels.cpu import NumbaBackend

    channel_gate = NumbaBackend.channel_gate

    def wrong_gate(self, parts, weights):
        if weights[0].shape == (4, 24):
            weights = [weights[0], 1.25 * weights[1] - 0.25 * weights[1].detach(), weights[2]]
        return channel_gate(self, parts, weights)

    NumbaBackend.channel_gate = wrong_gate


def plant_wrong_drop_path_factor():
    """Paths are dropped, but the others are not rescaled."""
    from nas.kernels.cpu import NumbaBackend

    weighted_sum = NumbaBackend.weighted_sum

    def wrong_sum(groups, weights=None, order=None):
        is_drop_path = weights is not None and not weights.requires_grad
        return weighted_sum(groups, weights.clamp(max=1) if is_drop_path else weights, order)

    NumbaBackend.weighted_sum = staticmethod(wrong_sum)


FAULTS = {
    "none": lambda: None,
    "small layer": plant_wrong_small_layer,
    "drop path": plant_wrong_drop_path_factor,
    "crash": lambda: os.kill(os.getpid(), signal.SIGSEGV),
    "hang": lambda: time.sleep(600),
}

if __name__ == "__main__":
    FAULTS[sys.argv.pop(1)]()
    from nas.training.backend_trial import main

    main()
