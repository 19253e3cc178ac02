"""The primitives as Triton kernels, for NVIDIA GPUs. docs/architecture.md explains how they work."""

from contextlib import AbstractContextManager

from torch import Tensor

from nas.kernels.gpu.feature_map import GpuFeatureMap
from nas.kernels.gpu.launch import LaunchContext, Launcher
from nas.kernels.gpu.ops import channel_gate, conv, dropout, global_avg_pool, layout, pool, separable_conv, weighted_sum
from nas.kernels.launch_config import LaunchConfig
from nas.kernels.precision import get_active_precision


class TritonBackend:
    name = "triton"
    compile_seconds = 0.0

    def __init__(self, config: LaunchConfig, launcher: Launcher | None = None) -> None:
        self.config, self.launcher = config, launcher or Launcher()

    def capture_context(self) -> AbstractContextManager[object]:
        return self.launcher.capture_tables()

    def from_nchw(self, images: Tensor) -> GpuFeatureMap:
        context = LaunchContext(self, self.launcher, self.config, images, get_active_precision(images.device))
        return layout.from_nchw(context, images)

    def from_nchw_like(self, x: GpuFeatureMap, images: Tensor) -> GpuFeatureMap:
        return layout.from_nchw(x.context, images)

    to_nchw = staticmethod(layout.to_nchw)
    from_native = staticmethod(layout.from_native)
    to_native = staticmethod(layout.to_native)
    split_channels = staticmethod(layout.split_channels)
    conv2d = staticmethod(conv.conv2d)
    factorized_reduce = staticmethod(conv.factorized_reduce)
    separable_conv2d = staticmethod(separable_conv.separable_conv2d)
    max_pool = staticmethod(pool.max_pool)
    avg_pool = staticmethod(pool.avg_pool)
    max_pool_2x2 = staticmethod(pool.max_pool_2x2)
    batch_norm = staticmethod(pool.batch_norm)
    weighted_sum = staticmethod(weighted_sum.weighted_sum)
    dropout = staticmethod(dropout.dropout)
    global_avg_pool = staticmethod(global_avg_pool.global_avg_pool)
    channel_gate = staticmethod(channel_gate.channel_gate)
