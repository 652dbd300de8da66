"""Complex dtypes, the dtypes of their parts, and type promotion."""

from collections.abc import Iterable, Sequence

import torch

from complex_tensor._compat.wrapper import BCOMPLEX32

# Without a complex bfloat16 in torch, complex64 stands in: it has the same range, so gradients
# that autograd casts to it cannot overflow.
COMPLEX_DTYPE = {
    torch.float16: torch.complex32,
    torch.bfloat16: BCOMPLEX32 or torch.complex64,
    torch.float32: torch.complex64,
    torch.float64: torch.complex128,
}
PART_DTYPE = {complex_dtype: part for part, complex_dtype in COMPLEX_DTYPE.items()}
NATIVE_PART_DTYPES = frozenset(PART_DTYPE.values())
"""The part dtypes that a native complex tensor can have."""


def widened(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which arithmetic on parts of ``dtype`` is done."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def check_part_dtype(dtype: torch.dtype, argument: str) -> None:
    if dtype not in COMPLEX_DTYPE:
        raise TypeError(f"{argument} must be float16, bfloat16, float32 or float64, not {dtype}")


def promote(dtypes: Iterable[torch.dtype]) -> torch.dtype | None:
    """The dtype that the floating ones among ``dtypes`` promote to, if there are any."""
    joined = None
    for dtype in dtypes:
        if dtype is not joined and dtype.is_floating_point:
            joined = dtype if joined is None else torch.promote_types(joined, dtype)
    return joined


def promote_by_rank(operands: Sequence[tuple[torch.dtype, bool]]) -> torch.dtype:
    """Torch's rule, given each tensor's part dtype and whether it has dims.

    Tensors with dims decide if one of them is floating or complex, then those without.
    """
    return (
        promote(dtype for dtype, has_dims in operands if has_dims)
        or promote(dtype for dtype, _ in operands)
        or torch.get_default_dtype()
    )
