"""Shortcuts that hand interleaved memory to torch's own kernel for the op, under another dtype.

On the CPU, that dtype is complex64 or complex128, for the ops and values at which torch's complex
kernel keeps our promises of accuracy; on a GPU, for ``index_put`` alone. An op that only moves
elements can also take a pair for one integer of twice the width.
"""

import math
import platform
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from complex_tensor._compat.dispatch import OpOverload, schema_of
from complex_tensor._compat.eager import has_memory
from complex_tensor._compat.ops import if_present
from complex_tensor._compat.wrapper import shares_storage
from complex_tensor._core.rule_table import forget_plans
from complex_tensor._core.tensor import ComplexTensor, split, wrap
from complex_tensor._formulas.real import FORMATS, format_of
from complex_tensor._kernels import runtime
from complex_tensor._kernels.paths import note_path
from complex_tensor._parts.layout import Split
from complex_tensor._rules import copies, movers  # noqa: F401 (their shortcuts are tried first)
from complex_tensor._rules.shortcuts import shortcut
from complex_tensor._rules.variants import in_place_overloads

aten = torch.ops.aten

SMALL = 2048
"""Elements. Beyond this, a formula in vectorised real ops beats the C library's functions."""


class set_real_kernels:
    """Keep eager ops to real kernels, as they are under a compiler.

    Otherwise an op on interleaved float32 or float64 parts runs torch's own complex kernel where
    that is as accurate: many do on the CPU, and ``index_put`` on a GPU. The switch holds for the
    whole process. Call it, or use it as a context manager.
    """

    _enabled = False

    def __init__(self, enabled: bool = True) -> None:
        self._previous = set_real_kernels._enabled
        self._set(bool(enabled))

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        self._set(self._previous)

    @staticmethod
    def _set(enabled: bool) -> None:
        if enabled != set_real_kernels._enabled:
            set_real_kernels._enabled = enabled
            forget_plans()


class _Guise(NamedTuple):
    """How a kernel sees a tensor of shape ``(..., 2)`` that holds pairs."""

    applies: Callable[[Tensor], bool]
    put_on: Callable[[Tensor], Tensor]
    take_off: Callable[[Tensor, torch.dtype], Tensor]
    path: str


def _has_complex_kernels(parts: Tensor) -> bool:
    is_allowed = not (set_real_kernels._enabled or runtime.interpret_on_cpu)
    return is_allowed and parts.is_cpu and parts.dtype in (torch.float32, torch.float64)


def _is_wide_on_a_gpu(parts: Tensor) -> bool:
    return parts.is_cuda and parts.element_size() >= 4 and not set_real_kernels._enabled


_TWICE_AS_WIDE = {2: torch.int32, 4: torch.int64}
_COMPLEX = _Guise(
    _has_complex_kernels, torch.view_as_complex, lambda z, _: torch.view_as_real(z), "borrowed"
)
_WIDE = _Guise(
    lambda parts: parts.element_size() in _TWICE_AS_WIDE and (parts.is_cuda or parts.is_cpu),
    lambda pairs: pairs.view(_TWICE_AS_WIDE[pairs.element_size()]).squeeze(-1),
    lambda x, dtype: x.unsqueeze(-1).view(dtype),
    "torch",
)
_PLACES = ("index", "indices", "mask", "condition")
"""The arguments that may be real tensors. Torch would pad any other with zeros."""
_OPTIONS = (torch.dtype, torch.device, torch.layout)


def _lend(
    op: OpOverload,
    guise: _Guise,
    kernel: Callable[..., Any] | None = None,
    suits: Callable[..., bool] | None = None,
    takes_conjugates: bool = False,
) -> None:
    """Run ``kernel``, by default the op, if its tensors are alike and ``suits`` the arguments."""
    kinds = [
        "place" if argument.name in _PLACES else "value" if "Tensor" in str(argument.type) else ""
        for argument in schema_of(op).arguments
    ]
    writes = schema_of(op).is_mutable

    def disguised(x: Any) -> Any:
        if not isinstance(x, Split):
            return list(map(disguised, x)) if type(x) is list else x
        seen = guise.put_on(x.parts.movedim(0, -1))
        return seen if not x.conj else seen.conj() if takes_conjugates else seen.conj_physical()

    @shortcut(op)
    def borrowed(*args: Any, **kwargs: Any) -> Any:
        values: list[Split] = []
        places: list[Tensor] = []
        operands = [_read(x, kind, values, places) for x, kind in zip(args, kinds, strict=False)]
        if not _are_alike(values, guise) or not all(map(_is_place, places)):
            return None
        if any(isinstance(x, _OPTIONS) for x in kwargs.values()):
            return None
        if writes and not _is_safe_target(values[0], [*(x.parts for x in values[1:]), *places]):
            return None
        seen = list(map(disguised, operands))
        if suits is not None and not suits(*seen, **kwargs):
            return None
        note_path(guise.path)
        result = (kernel or op)(*seen, **kwargs)
        if writes:
            return args[0]
        if guise is _COMPLEX and not result.is_complex():
            return result
        pairs = guise.take_off(result.resolve_conj(), values[0].parts.dtype)
        return wrap(pairs.movedim(-1, 0), False)


def _read(x: Any, kind: str, values: list[Any], places: list[Tensor]) -> Any:
    """An argument with its complex tensors split. Any other tensor is noted as None, or a place."""
    if type(x) is list and kind:
        return [_read(each, kind, values, places) for each in x]
    if not isinstance(x, Tensor):
        return x
    if kind == "place":
        places.append(x)
        return x
    is_plain = type(x) is ComplexTensor or (x.is_complex() and has_memory(x))
    values.append(split(x) if kind and is_plain else None)
    return values[-1]


def _is_place(x: Tensor) -> bool:
    return has_memory(x) and not x.is_complex()


def _are_alike(values: list[Split], guise: _Guise) -> bool:
    """Whether all hold pairs of one dtype that the guise applies to."""
    for z in values:
        if z is None or z.planar or (z.conj and guise is _WIDE) or not guise.applies(z.parts):
            return False
        if not has_memory(z.parts) or z.parts.is_neg() or not z.parts.numel():
            return False
    return len({(z.parts.dtype, z.parts.device) for z in values}) == 1


def _is_safe_target(target: Split, others: list[Tensor]) -> bool:
    """Where torch refuses an operand that overlaps the target, the rule reads it whole first."""
    return not target.conj and not any(shares_storage(x, target.parts) for x in others)


def _is_complex(x: Any) -> bool:
    return isinstance(x, Tensor | complex)


def _is_small(z: Tensor) -> bool:
    return z.numel() <= SMALL


def _is_moderate(z: Any) -> bool:
    """Whether no part's square overflows or underflows; for a number, in float32."""
    if isinstance(z, Tensor):
        return runtime.values_pass(_are_moderate, torch.view_as_real(z))
    limit = FORMATS[torch.float32].square_limit
    return all(x == 0 or 1 / limit < abs(x) < limit for x in (z.real, z.imag))


def _are_moderate(parts: Tensor) -> bool:
    sizes = parts.abs()
    limit, (least, most) = format_of(sizes).square_limit, sizes.aminmax()
    if (smallest := least.item()) == 0:
        smallest = sizes.masked_fill_(sizes == 0, 1).amin().item()
    return 1 / limit < smallest and most.item() < limit


def _suits_division(z: Any, w: Any) -> bool:
    return _is_complex(w) and _is_moderate(w) and _is_moderate(z)


def _suits_power(z: Tensor, n: Any) -> bool:
    """Torch multiplies out squares and cubes. Any other whole power it takes by the logarithm."""
    if isinstance(n, complex) or n in (2, 3):
        return not isinstance(n, complex)
    is_fraction = 0 < n < 2**20 and n % 0.5 != 0
    return is_fraction and bool(C_LIBRARY) and _is_small(z) and _is_moderate(z)


def _adds_finite_values(z: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any = 1) -> bool:
    """Torch multiplies by ``alpha + 0j``, which makes NaN of an infinity."""
    return runtime.values_pass(_are_finite, torch.view_as_real(source))


def _are_finite(parts: Tensor) -> bool:
    return math.isfinite(parts.sum().item())


def _suits_sigmoid(z: Tensor) -> bool:
    is_narrow = z.dtype == torch.complex64 and bool(C_LIBRARY) and _is_small(z)
    return is_narrow and runtime.values_pass(_have_exponentials, torch.view_as_real(z))


def _have_exponentials(parts: Tensor) -> bool:
    """Whether the square of each one's exponential is a normal float64."""
    return parts.abs().max().item() < 300


def _sigmoid(z: Tensor) -> Tensor:
    """1 + e^-z cancels near the poles, but no float32 is near enough to cost float64 29 bits."""
    return z.to(torch.complex128).sigmoid_().to(torch.complex64)


def _mean(z: Tensor, dims: Any = None, keepdim: bool = False, *, dtype: None = None) -> Tensor:
    """Torch divides by a complex count, which makes NaN of an infinity."""
    total = aten.sum.dim_IntList(z, dims, keepdim)
    torch.view_as_real(total).div_(z.numel() // total.numel())
    return total


def _ops(names: str) -> list[OpOverload]:
    """With their in-place variants."""
    ops = if_present(*(name if "." in name else f"{name}.default" for name in names.split()))
    return ops + [variant for op in ops for variant in in_place_overloads(op)]


_MOVERS = """cat stack flip roll rot90 repeat tril triu diag_embed pixel_shuffle pixel_unshuffle
channel_shuffle reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d
replication_pad2d replication_pad3d slice_backward select_backward diagonal_backward index.Tensor
index_select gather take masked_select index_copy scatter.src masked_scatter"""
_FILLS = """clone copy_ fill_.Scalar zeros_like ones_like full_like constant_pad_nd
where.self masked_fill.Scalar index_fill.int_Scalar scatter.value im2col"""
_SUMS = """sum sum.dim_IntList prod prod.dim_int cumsum cumprod index_put scatter_add col2im
unfold_backward reflection_pad1d_backward reflection_pad2d_backward reflection_pad3d_backward
replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward"""
_POINTWISE = """abs conj_physical _conj_physical eq.Tensor ne.Tensor isnan sigmoid_backward
tanh_backward"""
C_LIBRARY = "angle sqrt exp log log2 log10 sin cos tan sinh cosh tanh asin atan asinh acosh atanh"
if platform.libc_ver()[0] != "glibc":  # Only its functions are known to keep our promises.
    C_LIBRARY = ""
_CONDITIONS: dict[str, Callable[..., bool] | None] = {
    f"{_MOVERS} {_FILLS} {_SUMS} {_POINTWISE} mv addmv": None,
    "mul.Tensor mul.Scalar": lambda z, w: _is_complex(z) and _is_complex(w),
    "pow.Tensor_Scalar": _suits_power,
    "div.Tensor div.Scalar": _suits_division,
    "reciprocal sgn": _is_moderate,
    "index_add": _adds_finite_values,
    C_LIBRARY: _is_small,
}

_lend_as_complex = partial(_lend, guise=_COMPLEX)
for _names, _condition in _CONDITIONS.items():
    for _op in _ops(_names):
        _lend_as_complex(_op, suits=_condition)
for _op in _ops("mm bmm addmm baddbmm dot vdot"):
    _lend_as_complex(_op, takes_conjugates=True)
for _op in (aten.mean.default, aten.mean.dim):
    _lend_as_complex(_op, kernel=_mean)
_lend_as_complex(aten.sigmoid.default, kernel=_sigmoid, suits=_suits_sigmoid)
_lend_as_complex(aten.sigmoid_.default, kernel=lambda z: z.copy_(_sigmoid(z)), suits=_suits_sigmoid)
for _op in _ops(_MOVERS):
    _lend(_op, _WIDE)
for _op in _ops("index_put"):
    _lend(_op, _WIDE, suits=lambda z, indices, values, accumulate=False: not accumulate)
    # Torch's kernel for single numbers adds up repeated indices twice as fast as that for pairs.
    _lend(_op, _COMPLEX._replace(applies=_is_wide_on_a_gpu))
