"""Transforms in an exported graph, as products with tables that the graph itself computes."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph

from complex_tensor._compile.editing import replace
from complex_tensor._compile.rewrites._fourier_links import TRANSFORMS
from complex_tensor._parts.dtypes import COMPLEX_DTYPE, widened

aten = torch.ops.aten

IN_EXPORT = True

_LONGEST_TABLE = 128


def rewrite(graph: Graph) -> None:
    if torch.compiler.is_exporting():
        for node in [node for node in graph.nodes if node.target in TRANSFORMS]:
            replace(node, _transform, node.target, *node.args)


def _transform(op: Any, x: Tensor, dims: Sequence[int], normalization: int, setting: Any) -> Tensor:
    forward = setting if op is aten._fft_c2c.default else op is aten._fft_r2c.default
    x = x.to(COMPLEX_DTYPE[widened(x.dtype.to_real())])
    is_to_real = op is aten._fft_c2r.default
    for dim in dims if is_to_real else reversed(dims):
        x = x.transpose(dim, -1)
        length = wanted = x.shape[-1]
        if dim == dims[-1] and is_to_real:
            length = wanted = setting
            x = _with_mirror_images(x, length)
        elif dim == dims[-1] and op is aten._fft_r2c.default and setting:
            wanted = length // 2 + 1
        x = _dft(x, length, wanted, -1 if forward else 1)
        if normalization:
            x = x * x.real.new_full((), 1).mul(length).pow(-normalization / 2)
        x = x.transpose(dim, -1)
    return x.real if is_to_real else x


def _counting(x: Tensor, count: Any) -> Tensor:
    return torch.arange(count, device=x.device)


def _remainder(integers: Tensor, divisor: Any) -> Tensor:
    """ONNX's exporter takes a dynamic divisor only as a tensor."""
    return integers % integers.new_ones(()).mul(divisor)


def _with_mirror_images(x: Tensor, samples: Any) -> Tensor:
    """A half spectrum whose inverse has the signal as its real part."""
    bins = _counting(x, x.shape[-1])
    weights = (2 * bins <= samples).to(x.real.dtype) + ((bins > 0) & (2 * bins < samples))
    return x * weights


def _roots(x: Tensor, powers: Tensor, order: Any, sign: int) -> Tensor:
    """``exp(sign · 2πi · powers / order)``. Integers bring the angle within ±π with no error."""
    half = order // 2
    angle = (
        (_remainder(powers + half, order) - half).to(x.real.dtype) / order * (sign * 2 * math.pi)
    )
    return torch.complex(angle.cos(), angle.sin())


def _first(x: Tensor, count: Any) -> Tensor:
    """``x`` cropped or padded with zeros, without asking which of two dynamic sizes is larger."""
    if isinstance(count, int) and isinstance(x.shape[-1], int):
        return aten.constant_pad_nd(x, (0, count - x.shape[-1]))
    places = _counting(x, count)
    return x.index_select(-1, _remainder(places, x.shape[-1])) * (places < x.shape[-1])


def _dft(x: Tensor, length: Any, wanted: Any, sign: int) -> Tensor:
    """The first ``wanted`` bins along the last dim, of a signal that zeros pad to ``length``."""
    if isinstance(length, int):
        if length <= _LONGEST_TABLE:
            return _by_table(x, length, wanted, sign)
        rows = max(
            n for n in range(1, min(math.isqrt(length), _LONGEST_TABLE) + 1) if length % n == 0
        )
        if rows > 1:
            return _first(_in_two_stages(_first(x, length), rows, length // rows, sign), wanted)
    return _by_chirps(x, length, wanted, sign)


def _by_table(x: Tensor, length: Any, wanted: Any, sign: int) -> Tensor:
    powers = _counting(x, x.shape[-1])[:, None] * _counting(x, wanted)
    return x @ _roots(x, powers, length, sign)


def _in_two_stages(x: Tensor, rows: int, columns: Any, sign: int) -> Tensor:
    """X[k + R·q] = Σ_c w_C^(c·q) · w_RC^(c·k) · Σ_r w_R^(r·k) · x[r·C + c]."""
    x = _by_table(x.unflatten(-1, (rows, columns)).mT, rows, rows, sign)
    x = x * _roots(x, _counting(x, columns)[:, None] * _counting(x, rows), rows * columns, sign)
    inner = _dft if isinstance(columns, int) else _by_table
    return inner(x.mT, columns, columns, sign).mT.flatten(-2)


def _by_chirps(x: Tensor, length: Any, wanted: Any, sign: int) -> Tensor:
    """Bluestein's form, for a prime or dynamic length: 2jk = j² + k² − (k − j)², a convolution."""
    columns = 2 * length // _LONGEST_TABLE + 2
    if isinstance(columns, int):
        columns = 2 ** (columns - 1).bit_length()
    size = _LONGEST_TABLE * columns
    places = _counting(x, size)
    distances = torch.minimum(places, size - places)
    chirp = _roots(x, distances * distances, 2 * length, sign)

    def spectrum(y: Tensor, sign: int) -> Tensor:
        return _in_two_stages(y, _LONGEST_TABLE, columns, sign)

    product = spectrum(_first(x, size) * chirp, -1) * spectrum(chirp.conj() / size, -1)
    return _first(spectrum(product, 1) * chirp, wanted)
