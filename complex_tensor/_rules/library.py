"""The library family: LAPACK calls, which run torch's own kernels on interleaved memory."""

from functools import partial

import torch
from torch import Tensor

from complex_tensor._compat.ops import if_present
from complex_tensor._core.operands import with_parts
from complex_tensor._core.tensor import part_dtype_of
from complex_tensor._ops.exponential.op import MatrixExponential
from complex_tensor._parts.dtypes import widened
from complex_tensor._rules.fallback import call_native
from complex_tensor._rules.register import composite_rule, register, rule
from complex_tensor._rules.variants import check_cast, resize_out
from complex_tensor._rules.writes import write

aten = torch.ops.aten

for _op in (
    aten._linalg_eigh.default,
    aten._linalg_eigvals.default,
    aten._linalg_svd.default,
    *if_present("cholesky.default", "linalg_matrix_sqrth.default", "linalg_polar.default"),
    aten.cholesky_inverse.default,
    aten.geqrf.default,
    aten.linalg_eig.default,
    aten.linalg_householder_product.default,
    aten.linalg_ldl_factor_ex.default,
    aten.linalg_ldl_solve.default,
    aten.linalg_lstsq.default,
    aten.linalg_lu.default,
    aten.linalg_lu_factor_ex.default,
    aten.linalg_pinv.atol_rtol_tensor,
    aten.linalg_qr.default,
    aten.lu_unpack.default,
    aten.ormqr.default,
    aten.triangular_solve.default,
):
    register(_op, "library", partial(call_native, _op))


@rule("library", aten.linalg_eigvals.out)
def _eigenvalues_into(matrix: Tensor, *, out: Tensor) -> Tensor:
    eigenvalues = call_native(aten._linalg_eigvals.default, matrix)
    check_cast(eigenvalues, out)
    return write(resize_out(out, eigenvalues), eigenvalues)


@composite_rule(aten.linalg_matrix_exp.default)
def _matrix_exp(z: Tensor) -> Tensor:
    op, is_square = MatrixExponential(), z.dim() >= 2 and z.shape[-1] == z.shape[-2]
    if is_square and (op.takes(z) or torch.compiler.is_exporting()):
        return op.below_autograd(z)
    return call_native(aten.linalg_matrix_exp.default, z)


@composite_rule(aten.linalg_cross.default)
def _cross(z: Tensor, w: Tensor, *, dim: int = -1) -> Tensor:
    if z.dtype != w.dtype:
        raise RuntimeError(f"Found dtype {w.dtype} but expected {z.dtype}")
    if z.dim() != w.dim():
        raise RuntimeError("linalg.cross: inputs must have the same number of dimensions.")
    if z.size(dim) != 3 or w.size(dim) != 3:
        raise RuntimeError(
            f"linalg.cross: inputs dimension {dim} must have length 3. "
            f"Got {z.size(dim)} and {w.size(dim)}"
        )
    dtype = part_dtype_of(z)
    z, w = (with_parts(x, widened(dtype)) for x in (z, w))
    rolled = z * w.roll(-1, dim) - z.roll(-1, dim) * w
    return with_parts(rolled.roll(-1, dim), dtype).contiguous()
