"""What is known of datasets without fetching them."""

from typing import NamedTuple

SUPPLIED = "nas/sources"  # the `source` of a dataset that the project embeds or downloads
DEFAULT_SIZE = 32  # of a user's own pictures
HOW_TO_GET_IMAGENET = (
    "register at https://image-net.org, put ILSVRC2012_img_train.tar, ILSVRC2012_img_val.tar and "
    "ILSVRC2012_devkit_t12.tar.gz in one folder (or train/ and val/ with a folder for each class), and set "
    "datasets.imagenet.source to it"
)


class Shape(NamedTuple):
    channels: int
    size: int
    classes: int


BUILT_IN_DATASETS = {
    "fashion-mnist-sample": Shape(1, 28, 10),
    "fashion-mnist": Shape(1, 28, 10),
    "cifar10": Shape(3, 32, 10),
    "cifar100": Shape(3, 32, 100),
    "imagenet": Shape(3, 224, 1000),
}


def get_image_size(name: str, size: int | None) -> int:
    """The side of a dataset's images, given its `size` option."""
    return size or (BUILT_IN_DATASETS[name].size if name in BUILT_IN_DATASETS else DEFAULT_SIZE)


def is_large(size: int) -> bool:
    """Whether images with this side take the ImageNet stem and the recipe `evaluate_large`."""
    return size > 64
