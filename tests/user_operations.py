"""An operation as a user would write it. A stored fixture has its tensor names, so they must not change."""

from torch import nn


class Conv3(nn.Module):
    def __init__(self, channels, stride, affine):
        super().__init__()
        # The built-in modules use these names too, and a migration of their keys must leave these alone.
        self.pointwise = nn.Conv2d(channels, channels, 3, stride, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(channels, affine=affine)

    def forward(self, images):
        return self.norm(self.pointwise(images.relu()))
