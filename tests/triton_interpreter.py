"""Runs the Triton back end on the CPU, under Triton's interpreter, with every memory access checked."""

from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import torch
import triton.language as tl
from torch.utils._pytree import tree_leaves
from triton.runtime import interpreter

from nas.kernels.gpu import TritonBackend
from nas.kernels.gpu.launch import Launcher
from nas.kernels.launch_config import LAUNCH_CONFIGS


def get_element_addresses(tensor):
    offsets = np.zeros(1, np.uint64)
    for size, stride in zip(tensor.shape, tensor.stride(), strict=True):
        offsets = (offsets[:, None] + np.arange(size if stride else 1, dtype=np.uint64) * np.uint64(stride)).ravel()
    return np.uint64(tensor.data_ptr()) + offsets * np.uint64(tensor.itemsize)


def to_float32(handle):
    if handle.dtype.scalar != tl.bfloat16:
        return handle
    return interpreter.TensorHandle((handle.data.astype(np.uint32) << 16).view(np.float32), tl.float32)


class CheckedLauncher(Launcher):
    """A kernel may access only elements of the tensor views in its jobs and arguments, not their neighbours."""

    def launch(self, kernel, grid, groups, *arguments, **options):
        tensors = {id(leaf): leaf for leaf in tree_leaves((groups, arguments)) if isinstance(leaf, torch.Tensor)}
        allowed = np.unique(np.concatenate([get_element_addresses(tensor) for tensor in tensors.values()]))
        with patch_interpreter(allowed), np.errstate(all="ignore"):  # masked elements may overflow
            super().launch(kernel, grid, groups, *arguments, **options)


@contextmanager
def patch_interpreter(allowed):
    builder = interpreter.InterpreterBuilder
    original = dict(vars(builder))

    def check_access(method, pointer_index, mask_index):
        def access(self, *arguments):
            addresses = arguments[pointer_index].data[arguments[mask_index].data.astype(bool)]
            if (allowed[np.searchsorted(allowed, addresses) % len(allowed)] != addresses).any():
                raise IndexError(f"out-of-bounds access in {method}")
            return original[method](self, *arguments)

        return access

    def splat(self, block_type, value):
        """The interpreter labels a comparison's result with its operands' type, and would spread a mask as integers."""
        return original["create_splat"](self, block_type, replace(value, dtype=block_type.scalar))

    def dot(self, left, right, *arguments):
        """The interpreter would multiply bfloat16's bit patterns as integers."""
        return original["create_dot"](self, to_float32(left), to_float32(right), *arguments)

    def cast(self, value, target):
        """The interpreter truncates to bfloat16, where a GPU rounds to nearest."""
        if target.scalar == tl.bfloat16 and value.dtype.scalar == tl.float32:
            bits = torch.from_numpy(value.data.copy()).bfloat16().view(torch.uint16).numpy()
            return interpreter.TensorHandle(bits, tl.bfloat16)
        return original["cast_impl"](self, value, target) if value.dtype.scalar != tl.bfloat16 else to_float32(value)

    patched_modules = set()

    def call_device_function(self, *arguments, **options):
        """The interpreter patches triton.language again on every call, which takes most of its time."""
        if self.fn.__module__ not in patched_modules:
            patched_modules.add(self.fn.__module__)
            interpreter._patch_lang(self.fn)
        return self.rewrite()(*arguments, **options)

    with (
        patch.multiple(
            builder,
            create_masked_load=check_access("create_masked_load", 0, 1),
            create_masked_store=check_access("create_masked_store", 0, 2),
            create_atomic_rmw=check_access("create_atomic_rmw", 1, 3),
            create_splat=splat,
            create_dot=dot,
            cast_impl=cast,
        ),
        patch.object(interpreter.InterpretedFunction, "__call__", call_device_function),
    ):
        yield


def create_interpreted_backend(launch_config="default"):
    return TritonBackend(LAUNCH_CONFIGS[launch_config], CheckedLauncher())
