"""Tools around training that take a complex tensor for a real one, or pass it over."""

import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from complex_tensor._compat.imports import when_imported
from complex_tensor._compat.patching import TENSORS
from complex_tensor._core.tensor import ComplexTensor

aten = torch.ops.aten


@TENSORS.patch(
    "`FlopCounterMode._count_flops`",
    test="tests/patches/test_tools.py::test_a_complex_layer_counts_as_four_real_ones",
)
def _count_real_products() -> None:
    """It goes by shapes. A product of `ComplexTensor`s is four real ones, as a convolution is."""

    def wrap_count(module: ModuleType) -> None:
        count = module.FlopCounterMode._count_flops

        def count_each(counter: Any, op: Any, out: Any, args: Any, kwargs: Any) -> Any:
            if op in (aten.mm, aten.bmm, aten.addmm, aten.baddbmm):
                factors = [x for x in args if isinstance(x, Tensor)][-2:]
                if any(isinstance(x, ComplexTensor) for x in factors):
                    for _ in range(2 ** sum(x.is_complex() for x in factors) - 1):
                        count(counter, op, out, args, kwargs)
            return count(counter, op, out, args, kwargs)

        module.FlopCounterMode._count_flops = count_each

    when_imported("torch.utils.flop_counter", wrap_count)


@TENSORS.patch(
    "`SyncBatchNorm.convert_sync_batchnorm`",
    test="tests/patches/test_tools.py::test_conversion_to_sync_batch_norm_keeps_our_layer",
)
def _synchronize_our_batch_norm() -> None:
    """It would put torch's real layer in the place of ours, which can share its own statistics."""
    convert = vars(nn.SyncBatchNorm)["convert_sync_batchnorm"].__func__

    def convert_sync_batchnorm(cls: type, module: Any, process_group: Any = None) -> nn.Module:
        if hasattr(type(module), "_synchronized"):
            return module._synchronized(process_group)
        return convert(cls, module, process_group)

    convert_sync_batchnorm.__doc__ = convert.__doc__
    nn.SyncBatchNorm.convert_sync_batchnorm = classmethod(convert_sync_batchnorm)  # type: ignore[method-assign, assignment]


def _casting_parts(convert: Callable[..., Tensor], tensor: Tensor, dst_type: Any) -> Tensor:
    if isinstance(tensor, ComplexTensor):
        return tensor.cast_parts(dst_type)
    return convert(tensor, dst_type)


@TENSORS.patch(
    "`_convert_fp_tensor` in Lightning's precision plugins",
    test="tests/patches/test_tools.py::test_lightning_casts_the_batch_with_the_weights",
)
def _let_lightning_cast_batches() -> None:
    """`precision="64-true"` and `"bf16-true"` would cast the weights and not the batch."""

    def wrap_casts(plugins: ModuleType) -> None:
        for name, module in list(sys.modules.items()):
            convert = name.startswith(f"{plugins.__name__}.") and vars(module).get(
                "_convert_fp_tensor"
            )
            if convert:
                vars(module)["_convert_fp_tensor"] = partial(_casting_parts, convert)

    for package in (
        "lightning.fabric",
        "lightning.pytorch",
        "lightning_fabric",
        "pytorch_lightning",
    ):
        when_imported(f"{package}.plugins", wrap_casts)
