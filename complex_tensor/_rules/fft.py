"""FFTs: our kernels where they save a pass over memory, and otherwise torch's own."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.dispatch import OpOverload, intercept, never_compile
from complex_tensor._compat.eager import OpInterceptor, holds
from complex_tensor._compat.graphs import usual_strides
from complex_tensor._compat.state import under_mode
from complex_tensor._compat.transforms import TRANSFORM_INTERCEPTORS, holds_ours
from complex_tensor._core.operands import lifted
from complex_tensor._core.tensor import is_planar, part_dtype_of
from complex_tensor._kernels.nvrtc import runs_cuda_c
from complex_tensor._kernels.paths import note_path
from complex_tensor._ops.fft.chirps import outruns_library, untiled_lengths
from complex_tensor._ops.fft.op import FEWEST_ELEMENTS, FourierChain
from complex_tensor._ops.fft.steps import real_signal_by_library, steps_of_aten_transform
from complex_tensor._parts.dtypes import widened
from complex_tensor._parts.layout import dim_order
from complex_tensor._rules.fallback import from_native, native_values
from complex_tensor._rules.register import register

aten = torch.ops.aten
_C2C, _C2R, _R2C = aten._fft_c2c.default, aten._fft_c2r.default, aten._fft_r2c.default
_MOST_CHIRP_LENGTHS = 8
_chirp_lengths: set[int] = set()


def _order_of_cufft(op: OpOverload, z: Tensor, dims: Sequence[int]) -> tuple[int, ...]:
    """A native result has the transformed dims innermost."""
    order = dim_order(usual_strides(z)) if op is _C2C else list(range(z.dim()))
    inner = [dim for dim in order if dim in dims] if op is _C2C else dims
    return (*(dim for dim in order if dim not in dims), *inner)


def _as_chain(
    op: OpOverload, z: Tensor, dims: Sequence[int], *settings: Any
) -> FourierChain | None:
    if not (z.is_complex() and holds(z.numel() >= FEWEST_ELEMENTS) and runs_cuda_c(z.device)):
        return None
    is_valid = 0 < len(dims) == len(set(dims) & set(range(z.dim()))) <= 3 and settings[0] in range(
        3
    )
    if op is _R2C or not is_valid:
        return None
    if not all(isinstance(n, int) for n in (settings[1], *(z.shape[dim] for dim in dims))):
        return None
    is_native = not (is_planar(z) or z.is_conj()) and part_dtype_of(z) == torch.float32
    is_slow = any(outruns_library(z.shape[dim]) for dim in dims)
    if op is _C2C and is_native and not settings[0] and not is_slow:
        return None
    steps, scale = steps_of_aten_transform(op, z.shape, dims, *settings)
    return FourierChain(tuple(steps), scale, _order_of_cufft(op, z, dims))


def _may_build(chain: FourierChain, device: torch.device) -> bool:
    """Nearly every length has a Bluestein form, so data of varying lengths would never stop
    building kernels."""
    lengths = _chirp_lengths | untiled_lengths(chain.steps, device)
    if len(lengths) <= _MOST_CHIRP_LENGTHS:
        _chirp_lengths.update(lengths)
    return lengths <= _chirp_lengths


def _transform(op: OpOverload, x: Tensor, *args: Any) -> Tensor:
    chain = _as_chain(op, x, *args)
    if chain is not None and chain.takes(z := lifted(x)) and _may_build(chain, x.device):
        return chain.below_autograd(z)
    note_path("native")
    dtype = part_dtype_of(x)
    native = native_values(x, resolve_conj=True) if x.is_complex() else x.to(widened(dtype))
    library = _real_signal_on_cuda if op is _C2R and x.is_cuda else op
    return from_native(library(native, *args), is_planar(x), dtype)


def _real_signal_on_cuda(z: Tensor, dims: Sequence[int], *settings: Any) -> Tensor:
    signal = real_signal_by_library(z, dims, *settings)
    # Native too takes the last dim by itself for these, and otherwise orders the result by `dims`.
    if len(dims) > 3 or list(dims[:2]) == [0, 1]:
        return signal
    order = _order_of_cufft(_C2R, z, dims)
    return signal.permute(order).contiguous().permute([order.index(d) for d in range(z.dim())])


for _op in (_C2C, _C2R, _R2C):
    register(_op, "library", partial(_transform, _op))


class _OurTransforms(OpInterceptor):
    """Takes the transforms of native tensors too."""

    @never_compile
    def __torch_dispatch__(
        self, op: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if op in (_C2C, _C2R) and type(args[0]) is Tensor:
            args = (lifted(args[0]), *args[1:])
        return op(*args, **(kwargs or {}))


@intercept(aten.istft.default)
def _istft(proceed: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    """Torch transposes the spectrum as real pairs, and so transforms a native tensor."""
    return under_mode(_OurTransforms(), partial(proceed, **kwargs), *args)


def _istft_in_transform(proceed: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    return _istft(proceed, *args, **kwargs) if holds_ours(args) else proceed(*args, **kwargs)


TRANSFORM_INTERCEPTORS.add(aten.istft.default, _istft_in_transform)
