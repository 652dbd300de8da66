"""The rows for arithmetic, products and whole blocks, with their targets."""

import math
import operator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, bfloat16

from benchmarks.diffusion_rows import DIFFUSION_ROWS
from benchmarks.fft_rows import FFT_ROWS
from benchmarks.native_dit import NativeDiTBlock
from benchmarks.norm_rows import NORM_ROWS
from benchmarks.solve_rows import SOLVE_ROWS
from benchmarks.workload import Data, Function, Row, Workload
from complex_tensor import diffusion, nn
from complex_tensor.testing import oracles


def square_product(data: Data) -> Workload:
    n = data.size(4096, 256)
    return Workload((data(n, n), data(n, n)), torch.mm, flops=8 * n**3)


def linear(data: Data, tokens: int, features: int, outputs: int) -> Workload:
    tokens, features, outputs = (data.size(n, max(1, n // 8)) for n in (tokens, features, outputs))
    inputs = (data(tokens, features), data(outputs, features))
    return Workload(inputs, F.linear, flops=8 * tokens * features * outputs)


def weight_gradient(data: Data) -> Workload:
    tokens, width = data.size(4096, 256), data.size(1024, 64)
    inputs = (data(tokens, 4 * width), data(tokens, width))
    return Workload(inputs, lambda grad, x: grad.mT @ x.conj(), flops=32 * tokens * width**2)


def batched_product(data: Data) -> Workload:
    batch = data.size(512, 8)
    return Workload((data(batch, 64, 64), data(batch, 64, 64)), torch.bmm)


def mode_mixing(data: Data) -> Workload:
    channels, modes = data.size(64, 16), data.size(32, 8)
    inputs = (data(16, channels, modes, modes), data(channels, channels, modes, modes))
    return Workload(inputs, lambda x, weight: torch.einsum("bixy,ioxy->boxy", x, weight))


def quantum_gate(data: Data) -> Workload:
    side = data.size(2**12, 2**7)
    return Workload((data(2, 2), data(side, 2, side // 2)), torch.matmul)


def pointwise(data: Data, function: Function, arity: int = 1) -> Workload:
    return Workload([data(data.size(4608, 128), 3072) for _ in range(arity)], function)


def tiny(data: Data, function: Function) -> Workload:
    return Workload((data(64), data(64)), function)


def chain(data: Data) -> Workload:
    def function(x: Tensor, y: Tensor, s: Tensor, t: Tensor) -> Tensor:
        z = x * (s + 1) + t
        z = (z * y * 0.1).exp() + x
        z = z * z + y
        return z * s + t

    tokens = data.size(4608, 512)
    inputs = (data(1, tokens, 3072), data(1, tokens, 3072), data(1, 1, 3072), data(1, 1, 3072))
    return Workload(inputs, function)


def attention(data: Data) -> Workload:
    shape = (1, data.size(24, 2), data.size(4096, 256), 64)

    def head_by_head(*qkv: Tensor) -> Tensor:
        return torch.cat(list(map(oracles.attention, *(x.split(1, 1) for x in qkv))), 1)

    def native(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return ((q @ k.mH).real / 8).softmax(-1).to(v.dtype) @ v

    inputs = [data(*shape) for _ in range(3)]
    flops = 8 * math.prod(shape) * shape[2]
    return Workload(inputs, diffusion.attention, native, head_by_head, flops)


def convolution(data: Data) -> Workload:
    batch, n = data.size(8, 1), data.size(128, 32)
    inputs = [data(*shape).permute(0, 3, 1, 2) for shape in ((batch, n, n, n), (n, 3, 3, n))]
    return Workload(inputs, lambda x, w: F.conv2d(x, w, padding=1), flops=72 * batch * n**4)


def dit_block(data: Data, backward: bool = False) -> Workload:
    tokens, width = data.size(4096, 128), data.size(1024, 128)
    block = nn.DiTBlock(width, width // 64, zero_init=False, device=data.device, dtype=data.dtype)
    inputs = [data(1, tokens, width), data(1, width)] + [data(1, tokens, width)] * backward
    flops = (96 * tokens * width**2 + 8 * tokens**2 * width) * (3 if backward else 1)
    baselines = (NativeDiTBlock(block, dtype) for dtype in (torch.complex64, torch.complex128))
    return Workload(inputs, block, *baselines, flops=flops)


def _chain_row(name: str, **options: Any) -> Row:
    targets = {"targets": {"native": 7}, "cpu_targets": {"native": 2}}
    return Row(name, "main", chain, compiled=True, weight=8, **targets, **options)


def _block_rows(name: str, build: Function, weight: int, **options: Any) -> list[Row]:
    """The block in eager mode, compiled, and compiled to CUDA graphs."""
    row = partial(Row, group="main", build=build, dtype=bfloat16, **options)
    compiled = partial(row, compiled=True, baselines=("native",), weight=5 * weight // 2)
    return [
        row(f"{name}.eager", weight=weight, profiled=True),
        compiled(f"{name}.compiled"),
        compiled(f"{name}.graphs", mode="reduce-overhead"),
    ]


_UNARY = {"exp": torch.exp, "tanh": torch.tanh, "sqrt": torch.sqrt, "log": torch.log}
_POINTWISE = {"native": 0.9, "peer": 3}
_TINY = {"targets": {"peer": 3}, "cpu_targets": {"peer": 3}}
_TRAINING = {"native": 6, "memory": 0.6}
_mul = partial(pointwise, function=torch.mul, arity=2)
_dit_training = partial(dit_block, backward=True)
_SHAPES = {
    "linear": partial(linear, tokens=4096, features=1024, outputs=4096),
    "linear_16_tokens": partial(linear, tokens=16, features=4096, outputs=4096),
    "linear_1_token": partial(linear, tokens=1, features=4096, outputs=4096),
    "weight_gradient": weight_gradient,
    "bmm_64": batched_product,
    "fno_mixing": mode_mixing,
    "quantum_gate": quantum_gate,
}
_THIN = {name: {"gpu_native": 1} for name in ("linear_1_token", "bmm_64", "fno_mixing")}

_ROWS = [
    Row("mm.bf16", "main", square_product, bfloat16, targets={"native": 12}),
    Row("mm.tf32", "main", square_product, targets={"native": 2}, tf32=True),
    Row("mm.fp32", "main", square_product, targets={"native": 2.3, "error": 1}),
    Row("mul.fp32", "main", _mul, targets=_POINTWISE),
    Row("mul.bf16", "main", _mul, bfloat16, targets={"native": 1.7}),
    Row("div", "main", partial(pointwise, function=torch.div, arity=2), targets=_POINTWISE),
    *(
        Row(name, "main", partial(pointwise, function=function), targets=_POINTWISE)
        for name, function in _UNARY.items()
    ),
    Row("mul.tiny", "main", partial(tiny, function=torch.mul), **_TINY),
    Row("mul.tiny_operator", "main", partial(tiny, function=operator.mul), **_TINY),
    Row("attention", "main", attention, bfloat16, targets={"native": 25}, weight=2),
    # TF32 is torch's default for convolutions.
    Row("conv2d.tf32", "main", convolution, targets={"native": 2.5}, tf32=True, weight=2),
    Row("conv2d.bf16", "main", convolution, bfloat16, targets={"native": 5}, tf32=True, weight=2),
    Row(
        "fft",
        "main",
        partial(pointwise, function=torch.fft.fft),
        targets={"native": 0.9},
        target_layouts=("interleaved",),
    ),
    _chain_row("chain"),
    _chain_row("chain.native", on_native=True, baselines=("native",)),
    *_block_rows("dit_forward", dit_block, 6, targets={"native": 8}),
    *_block_rows("dit_training", _dit_training, 12, targets=_TRAINING, backward=True),
    *FFT_ROWS,
    *SOLVE_ROWS,
    *DIFFUSION_ROWS,
    *NORM_ROWS,
    *(
        Row(f"{name}.{label}", "products", build, dtype, targets=_THIN.get(name, {}), profiled=True)
        for name, build in _SHAPES.items()
        for label, dtype in (("fp32", torch.float32), ("bf16", bfloat16))
    ),
]
ROWS = {row.name: row for row in _ROWS}
