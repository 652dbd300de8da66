"""Operands for the kernels below the subclass, and their values in complex128."""

import itertools

import torch

from complex_tensor._parts.layout import Split

KINDS = ["planar", "interleaved", "real"]
ORDERS = ["rows", "columns", "sliced", "repeated"]
EVERY_OPERAND = [
    (kind, order, conj)
    for kind, order, conj in itertools.product(KINDS, ORDERS, [False, True])
    if not (conj and kind == "real")
]


def operand(shape, kind, order="rows", conj=False, dtype=torch.float64, device="cpu"):
    *batch, rows, columns = shape
    stored = {
        "rows": shape,
        "columns": (*batch, columns, rows),
        "sliced": (*batch, rows + 1, 2 * columns + 1),
        "repeated": (rows, columns),
    }[order]
    if kind == "interleaved":
        parts = torch.randn(*stored, 2, device=device).to(dtype).movedim(-1, 0)
    else:
        parts = torch.randn(2, *stored, device=device).to(dtype)
    if order == "columns":
        parts = parts.mT
    elif order == "sliced":
        parts = parts[..., 1:, 1::2]
    elif order == "repeated" and batch:
        parts = parts[:, None].expand(2, *shape)
    return parts[0] if kind == "real" else Split(parts, kind == "planar", conj)


def split(z, planar):
    parts = torch.view_as_real(z).movedim(-1, 0)
    return Split(parts.contiguous() if planar else parts, planar)


def value(x):
    if not isinstance(x, Split):
        return x.to(torch.complex128)
    z = torch.complex(*x.parts.double())
    return z.conj() if x.conj else z


def assert_product(parts, a, b, planar, bias=None):
    """The parts are dense in the asked layout, and hold the exact result rounded once."""
    assert (parts if planar else parts.movedim(0, -1)).is_contiguous()
    exact, size = value(a) @ value(b), value(a).abs() @ value(b).abs()
    if bias is not None:
        row = torch.complex(*bias.double())
        exact, size = exact + row, size + row.abs()
    exact = torch.stack((exact.real, exact.imag))
    assert parts.shape == exact.shape
    summed_in = torch.float64 if parts.dtype == torch.float64 else torch.float32
    bound = exact.abs() * torch.finfo(parts.dtype).eps / 2 + 8 * torch.finfo(summed_in).eps * size
    assert ((parts - exact).abs() <= bound + 1e-7 * (parts.dtype == torch.float16)).all()
