"""Sums and products on the CPU, by real ops on whole parts that write straight into the result."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from complex_tensor._formulas import arithmetic, composite, division
from complex_tensor._kernels.paths import note_path
from complex_tensor._kernels.pointwise.operands import (
    Formula,
    Geometry,
    Operand,
    Plan,
    Request,
    Result,
    memory,
    parts_strides,
    shape_of,
)
from complex_tensor._parts.dtypes import widened
from complex_tensor._parts.layout import Split

TINY = 256
"""Elements. Up to here, one op with a slow loop takes less time than two ops."""


def _multiply(z: Tensor, w: Tensor, out: Tensor) -> None:
    """The four products, two at a time. ``addcmul`` might fuse them with the sums."""
    re, im = torch.mul(z, w[0], out=out).unbind()
    re_im, im_im = (z * w[1]).unbind()
    re.sub_(im_im)
    im.add_(re_im)


_PRODUCT = (arithmetic.mul, "zz")
# By the formula and its operands: "z" is a complex tensor, "x" a real one and "n" a real number.
_ON_BOTH_PARTS: dict[tuple[Formula, str], Any] = {
    _PRODUCT: _multiply,
    (arithmetic.neg, "z"): torch.neg,
    (arithmetic.add, "zz"): torch.add,
    (arithmetic.sub, "zz"): torch.sub,
    (composite.add_scaled, "zzn"): lambda z, w, n, out: torch.add(z, w, alpha=n, out=out),
    (composite.sub_scaled, "zzn"): lambda z, w, n, out: torch.sub(z, w, alpha=n, out=out),
    **{(arithmetic.mul, kinds): torch.mul for kinds in ("zx", "xz", "zn")},
    **{(division.div, kinds): torch.div for kinds in ("zx", "zn")},
}
# The imaginary part is that of the complex operand.
_ON_THE_REAL_PART: dict[tuple[Formula, str], Any] = {
    **{(arithmetic.add, kinds): torch.add for kinds in ("zx", "xz", "zn")},
    **{(arithmetic.sub, kinds): torch.sub for kinds in ("zx", "zn")},
}


def plan_partwise(
    request: Request, geometry: Geometry, operands: Sequence[Operand], out: Sequence[Result] | None
) -> Plan | None:
    """None for any other formula, and where a value would have to be cast, moved or negated."""
    key = (request.formula, "".join(map(_kind, operands)))
    op = _ON_BOTH_PARTS.get(key) or _ON_THE_REAL_PART.get(key)
    dtype, (shape, _, order, device) = request.dtype, geometry
    tensors = [x for x in (*operands, *(out or ())) if isinstance(x, Split | Tensor)]
    if op is None or dtype != widened(dtype) or request.result_dtypes or device.type != "cpu":
        return None
    if not all(_is_plain(x, dtype, device) for x in tensors):
        return None
    if out is not None and list(map(_kind, out)) != ["z"]:
        return None
    strides = parts_strides(geometry, request.planar)
    on_both = key in _ON_BOTH_PARTS
    inner = next((dim - len(shape) for dim in reversed(order) if shape[dim] > 1), -1)
    planar = request.planar if out is None else out[0].planar  # type: ignore[union-attr]
    at_once = on_both and (
        planar or math.prod(shape) <= TINY or all(_has_adjacent_pairs(x, inner) for x in tensors)
    )
    if key == _PRODUCT and (out is not None or not (planar or math.prod(shape) <= TINY)):
        return None

    def plan(operands: Sequence[Any], out: Sequence[Any] | None) -> list[Result]:
        note_path("torch")
        if out is None:
            parts = torch.empty_strided((2, *shape), strides, dtype=dtype, device=device)
            out = [Split(parts, planar)]
        values = [_as_taken(x, len(shape)) for x in operands]
        if at_once:
            op(*(x.parts if type(x) is Split else x for x in values), out=out[0].parts)
            return list(out)
        for index, target in enumerate(out[0].parts.unbind()):
            if on_both or not index:
                op(*(x.parts[index] if type(x) is Split else x for x in values), out=target)
            else:
                target.copy_(next(x.parts[1] for x in values if type(x) is Split))
        return list(out)

    return plan


def _kind(x: Operand) -> str:
    if isinstance(x, Split | Tensor):
        return "z" if isinstance(x, Split) else "x"
    return "c" if isinstance(x, complex) else "n"


def _is_plain(x: Result, dtype: torch.dtype, device: torch.device) -> bool:
    tensor, is_conjugate = memory(x), isinstance(x, Split) and x.conj
    return (tensor.dtype, tensor.device) == (dtype, device) and not (
        tensor.is_neg() or is_conjugate
    )


def _has_adjacent_pairs(x: Result, dim: int) -> bool:
    """If all do along the innermost dim, torch's loop runs on through both parts."""
    if not isinstance(x, Split) or x.planar or len(shape_of(x)) < -dim:
        return False
    return x.parts.shape[dim] > 1 and x.parts.stride(dim) == 2


def _as_taken(x: Any, rank: int) -> Any:
    """With the part dim in line with the result's, and a number as a float."""
    if isinstance(x, Split):
        missing = rank + 1 - x.parts.dim()
        return x._replace(parts=x.parts[(slice(None), *[None] * missing)]) if missing else x
    return x.detach() if isinstance(x, Tensor) else float(x)
