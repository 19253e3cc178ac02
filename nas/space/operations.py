"""The table of operations.

To add one, write an `nn.Module` that is built as `Class(channels, stride, affine)` and works on NCHW tensors, and name
it here. Classes are given as text so that names can be checked without importing torch.
"""

NONE = "none"
SKIP = "skip_connect"

OPERATIONS = {
    "none": "nas.models.operations:Zero",
    "max_pool_3x3": "nas.models.operations:MaxPool",
    "avg_pool_3x3": "nas.models.operations:AvgPool",
    "double_pool_3x3": "nas.models.operations:DoublePool",
    "skip_connect": "nas.models.operations:Skip",
    "sep_conv_3x3": "nas.models.operations:SepConv3",
    "sep_conv_5x5": "nas.models.operations:SepConv5",
    "dil_conv_3x3": "nas.models.operations:DilConv3",
    "dil_conv_5x5": "nas.models.operations:DilConv5",
    "cbam": "nas.models.attention:CBAM",
    "bam": "nas.models.attention:BAM",
}


def has_weights(operation: str) -> bool:
    """By its name, and at stride 1. Estimates use this, as such operations take most of the time."""
    return operation not in (NONE, SKIP) and "pool" not in operation
