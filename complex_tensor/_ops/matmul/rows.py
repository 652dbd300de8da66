"""The product of a linear layer, whose input may have any number of dims."""

from torch import Tensor

from complex_tensor._ops.matmul.gemm import matmul
from complex_tensor._parts.layout import Split


def as_rows(x: Split) -> Split:
    """``x`` as a matrix, with its leading dims merged."""
    parts = x.parts
    if parts.dim() == 3:
        return x
    return x._replace(parts=parts.flatten(1, -2) if parts.dim() > 3 else parts.unsqueeze(1))


def transposed(matrix: Split) -> Split:
    return Split(matrix.parts.mT, matrix.planar, matrix.conj)


def rows_times(x: Split, weight: Split, planar: bool, bias: Tensor | None = None) -> Tensor:
    """The parts of ``x @ weight.T + bias``, for ``x`` of any number of dims. Not for tracing."""
    parts = x.parts
    out = matmul(as_rows(x), transposed(weight), planar, bias)
    if planar:
        return out.view(*parts.shape[:-1], out.shape[-1])
    return out.movedim(0, -1).view(*parts.shape[1:-1], out.shape[-1], 2).movedim(-1, 0)
