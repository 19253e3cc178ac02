"""What every test shares: repeatable property tests, sleeping idle threads, no analytics, and Triton's interpreter."""

import os

from hypothesis import HealthCheck, settings

import nas  # noqa: F401  before torch, or two test workers' spinning threads slow each other many times over

# isort: split
import torch

settings.register_profile(
    "repeatable", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")

os.environ["DVC_NO_ANALYTICS"] = "1"
if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")  # Triton reads it when it is imported
