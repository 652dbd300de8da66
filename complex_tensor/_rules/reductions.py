"""Reductions: sums, products, moments, norms and tests for zero."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.dispatch import OpOverload
from complex_tensor._compat.ops import if_present
from complex_tensor._core.operands import (
    as_operand,
    as_tensor,
    parts_of,
    requested_part_dtype,
    stacked,
    with_parts,
    wrap_dim,
    wrap_dims,
    wrap_stacked,
)
from complex_tensor._core.tensor import is_planar, part_dtype_of, split
from complex_tensor._formulas import statistics
from complex_tensor._formulas.arithmetic import abs_squared, mul
from complex_tensor._formulas.composite import is_nonzero, is_zero
from complex_tensor._formulas.division import div
from complex_tensor._formulas.polar import modulus
from complex_tensor._kernels.pointwise.reduction import Reduction, reduce
from complex_tensor._kernels.runtime import can_launch
from complex_tensor._parts.dtypes import promote, widened
from complex_tensor._rules.pointwise import apply_formula
from complex_tensor._rules.register import composite_rule, register, rule
from complex_tensor._rules.variants import check_cast
from complex_tensor._rules.writes import real_values

aten = torch.ops.aten

Dims = Sequence[int] | None
DType = torch.dtype | None

_SUM, _MEAN = Reduction(), Reduction(finish=div)
_PRODUCT = Reduction(combine=mul, identity=(1, 0))
_MOMENTS = Reduction(statistics.moments_of_one, combine=statistics.merged_moments)
_NORMS = {
    0: Reduction(statistics.one_unless_zero),
    1: Reduction(modulus),
    2: Reduction(abs_squared, finish=torch.sqrt),
    math.inf: Reduction(modulus, combine=torch.maximum),
    -math.inf: Reduction(modulus, combine=torch.minimum, identity=(math.inf,)),
}
_TESTS = {
    aten.any: Reduction(is_nonzero, finish=is_nonzero),
    aten.all: Reduction(is_zero, finish=is_zero),
}
_ANY_NORM = Reduction(statistics.modulus_to_the, finish=torch.pow)


def _reduced_dims(z: Tensor, dims: Dims) -> list[int]:
    wrapped = wrap_dims(dims or range(z.dim()), z.dim())
    return wrapped if z.dim() else []


def _count(z: Tensor, dims: Dims) -> int:
    return math.prod(z.shape[dim] for dim in _reduced_dims(z, dims))


def _has_kernel(z: Tensor) -> bool:
    return z.is_complex() and can_launch(split(z).parts)


def _by_kernel(
    reduction: Reduction,
    z: Tensor,
    dims: Dims,
    keepdim: bool,
    dtype: torch.dtype,
    *numbers: float,
    constants: Sequence[float] = (),
) -> list[Tensor]:
    """The results, or none if no kernel applies. ``numbers`` follow ``z`` as operands."""
    dims = _reduced_dims(z, dims)
    shape = [1 if dim in dims else size for dim, size in enumerate(z.shape)]
    shape = shape if keepdim else [size for dim, size in enumerate(shape) if dim not in dims]
    operands = [as_operand(z), *numbers]
    results = reduce(reduction, operands, dims, shape, dtype, is_planar(z), constants=constants)
    return list(map(as_tensor, results or ()))


def _register_linear(over_all: OpOverload, over_dims: OpOverload, reduction: Reduction) -> None:
    @rule("simple", over_dims, over_all)
    def linear(z: Tensor, dims: Dims = None, keepdim: bool = False, *, dtype: DType = None) -> Any:
        part_dtype = requested_part_dtype(dtype, z)
        if part_dtype is None:
            return over_dims(real_values(z, dtype), dims, keepdim, dtype=dtype)
        if _has_kernel(z):
            count = [_count(z, dims)] if reduction is _MEAN else []
            if results := _by_kernel(reduction, z, dims, keepdim, part_dtype, constants=count):
                return results[0]
        planar, parts = is_planar(z), parts_of(z, part_dtype)
        shifted = [dim + planar for dim in _reduced_dims(z, dims)]
        parts = stacked(parts, planar)
        return wrap_stacked(
            over_dims(parts, shifted, keepdim) if shifted else parts.clone(), planar
        )


_register_linear(aten.sum.default, aten.sum.dim_IntList, _SUM)
_register_linear(aten.mean.default, aten.mean.dim, _MEAN)


@rule("simple", aten.mean.dtype_out)
def _mean_into(z: Tensor, *, dtype: DType = None, out: Tensor) -> Tensor:
    check_cast(z, out)
    return aten.mean.out(z, None, dtype=dtype, out=out)


@composite_rule(aten.nansum.default)
def _nansum(z: Tensor, dims: Dims = None, keepdim: bool = False, *, dtype: DType = None) -> Tensor:
    if dtype is None and _has_kernel(z):
        reduction = Reduction(statistics.zero_for_nan)
        if results := _by_kernel(reduction, z, dims, keepdim, part_dtype_of(z)):
            return results[0]
    return aten.sum.dim_IntList(z.masked_fill(z.isnan(), 0), dims, keepdim, dtype=dtype)


@composite_rule(aten.trace.default)
def _trace(z: Tensor) -> Tensor:
    if z.dim() != 2:
        raise RuntimeError(f"trace: expected a matrix, but got tensor with dim {z.dim()}")
    return z.diagonal().sum()


def _product_of_rows(rows: Tensor) -> Tensor:
    """No real op multiplies pairs, so halves are multiplied until one row is left."""
    if not len(rows):
        return rows.new_ones(rows.shape[1:])
    while len(rows) > 1:
        half = len(rows) // 2
        products = rows[:half] * rows[half : 2 * half]
        rows = torch.cat((products, rows[-1:])) if len(rows) % 2 else products
    return rows[0].clone(memory_format=torch.contiguous_format)


@composite_rule(aten.prod.default, aten.prod.dim_int)
def _prod(z: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: DType = None) -> Any:
    part_dtype = requested_part_dtype(dtype, z)
    if part_dtype is None:
        real = real_values(z, dtype)
        return real.prod(dtype=dtype) if dim is None else real.prod(dim, keepdim, dtype=dtype)
    dims = None if dim is None else [dim]
    if _has_kernel(z) and (results := _by_kernel(_PRODUCT, z, dims, keepdim, part_dtype)):
        return results[0]
    wide = with_parts(with_parts(z, part_dtype), widened(part_dtype))
    if dim is not None:
        dim = wrap_dim(dim, z.dim())
    if dim is None or not z.dim():
        return with_parts(_product_of_rows(wide.reshape(-1)), part_dtype)
    product = with_parts(_product_of_rows(wide.movedim(dim, 0)), part_dtype)
    return product.unsqueeze(dim) if keepdim else product


@composite_rule(aten.logsumexp.default)
def _logsumexp(z: Tensor, dims: list[int], keepdim: bool = False) -> Tensor:
    dtype = part_dtype_of(z)
    wide: Tensor = with_parts(z, widened(dtype))
    shift = None
    if z.numel():
        shift = parts_of(wide)[0].amax(dims, keepdim=True)
        shift = shift.masked_fill(shift.isinf(), 0)
        wide = wide - shift
    result = wide.exp().sum(dims, keepdim).log()
    return with_parts(result if shift is None else result + shift.view(result.shape), dtype)


def _register_moments(op: OpOverload, root: bool, with_mean: bool) -> None:
    reduction = _MOMENTS._replace(finish=statistics.deviation if root else statistics.variance)

    @rule("composite", op)
    def moments(
        z: Tensor, dims: Dims = None, *, correction: Any = None, keepdim: bool = False
    ) -> Any:
        dtype, planar = part_dtype_of(z), is_planar(z)
        if _has_kernel(z):
            divisor = _count(z, dims) - (1 if correction is None else correction)
            # Without a degree of freedom, torch's own op gives the warning.
            results = divisor > 0 and _by_kernel(
                reduction, z, dims, keepdim, dtype, constants=[divisor]
            )
            if results:
                return tuple(results) if with_mean else results[0]
        parts = stacked(parts_of(z, widened(dtype)), planar)
        shifted = [dim + planar for dim in _reduced_dims(z, dims)]
        if not shifted:
            parts, shifted, keepdim = parts.unsqueeze(0), [0], False
        variances, means = torch.var_mean(parts, shifted, correction=correction, keepdim=keepdim)
        variance = variances.sum(0 if planar else -1)
        spread = (variance.sqrt() if root else variance).to(dtype)
        return (spread, wrap_stacked(means.to(dtype), planar)) if with_mean else spread


_register_moments(aten.var.correction, root=False, with_mean=False)
_register_moments(aten.std.correction, root=True, with_mean=False)
_register_moments(aten.var_mean.correction, root=False, with_mean=True)
_register_moments(aten.std_mean.correction, root=True, with_mean=True)


def _norm_dtype(z: Tensor, dtype: DType) -> torch.dtype:
    requested = requested_part_dtype(dtype, z)
    if requested is None or not z.is_complex():
        kind = "complex" if z.is_complex() else "real"
        raise RuntimeError(
            f"linalg.vector_norm: dtype should be {kind} for {kind} inputs, but got {dtype}"
        )
    if promote((part_dtype_of(z), requested)) != requested:
        raise RuntimeError(
            f"linalg.vector_norm: the dtype of the input ({z.dtype}) should be convertible "
            f"without narrowing to the specified dtype ({dtype})"
        )
    return requested


@rule("composite", aten.linalg_vector_norm.default)
def vector_norm(
    z: Tensor, order: Any = 2, dims: Dims = None, keepdim: bool = False, *, dtype: DType = None
) -> Tensor:
    part_dtype = _norm_dtype(z, dtype)
    if _has_kernel(z) and not isinstance(order, complex):
        if order in _NORMS:
            results = _by_kernel(_NORMS[order], z, dims, keepdim, part_dtype)
        else:
            arguments = (z, dims, keepdim, part_dtype, float(order))
            results = _by_kernel(_ANY_NORM, *arguments, constants=[1 / order])
        if results:
            return results[0]
    if order != 2:
        moduli = aten.abs.default(with_parts(z, widened(part_dtype)))
        return aten.linalg_vector_norm.default(moduli, order, dims, keepdim).to(part_dtype)
    shifted = [0, *(dim + 1 for dim in _reduced_dims(z, dims))]
    norm = aten.linalg_vector_norm.default(parts_of(z), 2, shifted, keepdim, dtype=part_dtype)
    return norm.squeeze(0) if keepdim else norm


@rule("composite", aten.norm.Scalar, aten.norm.ScalarOpt_dim)
def _norm(z: Tensor, order: Any = None, *args: Any, dtype: DType = None) -> Tensor:
    return vector_norm(z, 2 if order is None else order, *args, dtype=dtype)


@rule("composite", *if_present("linalg__powsum.default"))
def _power_sum(z: Tensor, order: Any = 2, *args: Any, dtype: DType = None) -> Tensor:
    part_dtype = _norm_dtype(z, dtype)
    moduli = aten.abs.default(with_parts(z, widened(part_dtype)))
    return aten.linalg__powsum.default(moduli, order, *args).to(part_dtype)


@composite_rule(aten.dist.default)
def _dist(z: Tensor, w: Tensor, order: Any = 2) -> Tensor:
    return vector_norm(z - w, order)


@composite_rule(aten.renorm.default)
def _renorm(z: Tensor, order: Any, dim: int, limit: Any) -> Tensor:
    aten.renorm.default(torch.zeros([1] * z.dim()), order, dim, limit)  # raises native's errors
    dtype = part_dtype_of(z)
    wide = with_parts(z, widened(dtype))
    others = [each for each in range(z.dim()) if each != wrap_dim(dim, z.dim())]
    norm = vector_norm(wide, order, others, keepdim=True)
    # 1e-7 is native's constant.
    return with_parts(
        wide * torch.where(norm > limit, limit / (norm + 1e-7), 1), dtype
    ).contiguous()


def _register_test_for_zero(op: OpOverload) -> None:
    reduction = _TESTS.get(op.overloadpacket)

    def on_mask(z: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if reduction is not None and _has_kernel(z):
            dims, keepdim = args[0] if args else None, len(args) > 1 and args[1]
            # Unlike a sum, these take an empty list for no dims.
            dims = [dims] if isinstance(dims, int) else dims
            if dims != [] and (found := _by_kernel(reduction, z, dims, keepdim, part_dtype_of(z))):
                return found[0]
        return op(apply_formula(is_nonzero, (z,)), *args, **kwargs)

    register(op, "composite", on_mask)


for _op in (
    aten.all.default,
    aten.all.dim,
    aten.all.dims,
    aten.any.default,
    aten.any.dim,
    aten.any.dims,
    aten.count_nonzero.default,
    aten.count_nonzero.dim_IntList,
    aten.nonzero.default,
    aten.nonzero_static.default,
):
    _register_test_for_zero(_op)
