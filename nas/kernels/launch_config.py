"""Tile sizes of the Triton kernels. They change speed and rounding only, and qualification times each named set."""

from typing import NamedTuple


class MatmulConfig(NamedTuple):
    max_channels: int  # that one program takes
    tile_elements: int  # the channels × positions that a program holds
    depth: int  # the channels that one `tl.dot` sums in float32; the weight gradient sums twice as many positions
    warps: int


class LaunchConfig(NamedTuple):
    """A tile is a number of positions in one channel."""

    matmul: MatmulConfig = MatmulConfig(64, 4096, 16, 4)
    weight_gradient_programs: int = 1024  # among which a launch's positions are split
    depthwise_rows: int = 4
    depthwise_tile: int = 128
    depthwise_warps: int = 1
    elementwise_tile: int = 1024
    elementwise_warps: int = 2
    pool_tile: int = 512
    pool_warps: int = 4


LAUNCH_CONFIGS = {
    "default": LaunchConfig(),
    "small_tiles": LaunchConfig(
        MatmulConfig(32, 1024, 16, 2),
        weight_gradient_programs=4096,
        depthwise_rows=8,
        depthwise_tile=64,
        elementwise_tile=512,
        elementwise_warps=1,
        pool_tile=128,
        pool_warps=1,
    ),
    "large_tiles": LaunchConfig(
        MatmulConfig(64, 8192, 32, 8),
        weight_gradient_programs=512,
        depthwise_tile=256,
        depthwise_warps=2,
        elementwise_tile=2048,
        elementwise_warps=4,
        pool_tile=1024,
        pool_warps=8,
    ),
}
