"""What a benchmark row is made of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

Function = Callable[..., Any]


class Data(NamedTuple):
    """Makes a row's inputs, as native tensors whose values are exact in ``dtype``."""

    device: torch.device
    dtype: torch.dtype
    is_complex: bool

    def __call__(self, *shape: int) -> Tensor:
        if not self.is_complex:
            return torch.randn(shape, device=self.device).to(self.dtype)
        pairs = torch.randn((*shape, 2), device=self.device) * 0.5**0.5
        return torch.view_as_complex(pairs.to(self.dtype).float())

    def size(self, on_gpu: int, on_cpu: int) -> int:
        return on_gpu if self.device.type == "cuda" else on_cpu


@dataclass
class Workload:
    inputs: Sequence[Any]
    ours: Function
    #: The same work on native tensors, if it is spelled differently.
    native: Function | None = None
    #: The same in double precision, if ``native`` cannot take that.
    exact: Function | None = None
    #: Real arithmetic. A row without any is bound by memory.
    flops: float | None = None
    #: Bytes read and written over the bytes of the result, if not every input is read in full.
    traffic: float | None = None
    #: Positions of inputs that stay in float32 parts.
    wide: Sequence[int] = ()
    #: Another library's kernel for the same work, on native tensors.
    library: Function | None = None


@dataclass(frozen=True)
class Row:
    name: str
    group: str
    build: Callable[[Data], Workload]
    dtype: torch.dtype = torch.float32
    is_complex: bool = True
    #: Least speed-up over "native", "compiled" or "peer"; least share of the "limit"; and the
    #: most "error" and "memory", as multiples of native's. "gpu_native" and "gpu_limit" are in GPU
    #: time, and need a row that is ``profiled``.
    targets: dict[str, float] = field(default_factory=dict)
    cpu_targets: dict[str, float] = field(default_factory=dict)
    #: The layouts that the targets hold for.
    target_layouts: tuple[str, ...] = ("planar", "interleaved", "real", "lowered")
    tf32: bool = False
    #: Whether ours and the peer are compiled.
    compiled: bool = False
    #: Whether ours is ``complex_tensor.compile`` on native tensors.
    on_native: bool = False
    #: The ``mode`` with which ours is compiled.
    mode: str | None = None
    #: Slow to compile, so a row whose twin has them leaves some out.
    baselines: tuple[str, ...] = ("native", "compiled", "peer")
    #: Whether a call includes the backward pass. The last input is then the result's gradient.
    backward: bool = False
    #: Whether such a call includes the forward pass too.
    forward: bool = True
    #: Whether the GPU time of ours and of native is measured, beside their wall time.
    profiled: bool = False
    #: Roughly how long it takes to compile, to share rows out between processes.
    weight: int = 1

    @property
    def layouts(self) -> tuple[str, ...]:
        if self.on_native:
            return ("lowered",)
        return ("planar", "interleaved") if self.is_complex else ("real",)
