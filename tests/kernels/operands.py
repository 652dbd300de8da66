"""Between native complex tensors and the operands of ``evaluate``."""

import torch

from complex_tensor._parts.layout import Split


def split(z, layout, dtype=None):
    """A copy of ``z`` with the same strides and offset."""
    flat = torch.view_as_real(z.as_strided((z.untyped_storage().nbytes() // z.itemsize,), (1,), 0))
    flat = flat.to(dtype or flat.dtype, copy=True)
    shape, offset = (2, *z.shape), z.storage_offset()
    if layout == "planar":
        return Split(flat.T.contiguous().as_strided(shape, (len(flat), *z.stride()), offset), True)
    return Split(flat.as_strided(shape, (1, *(2 * s for s in z.stride())), 2 * offset), False)


def native(value):
    if not isinstance(value, Split):
        return value
    z = torch.complex(*value.parts.double())
    return z.conj().resolve_conj() if value.conj else z


def strides(value):
    if not isinstance(value, Split):
        return value.stride()
    return tuple(s // (1 if value.planar else 2) for s in value.parts.stride()[1:])


def whole_numbers(*shape, device, dtype=torch.complex64):
    """Values whose products and sums are exact in every dtype."""
    parts = torch.randint(-7, 8, (*shape, 2), device=device).to(dtype.to_real())
    return torch.view_as_complex(parts) if dtype.is_complex else parts[..., 0].contiguous()
