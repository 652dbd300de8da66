"""Every program by name, with its group and the ways in which it runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from benchmarks.programs import models, others, rewrites

Built = tuple[nn.Module, Sequence[Tensor], bool]
_AS_WRITTEN = ("native", "converted", "mode", "compiled", "graphs")
_IN_JAX = ("fno", "s4d", "lru", "mri", "mimo", "quantum", "optics")


@dataclass(frozen=True)
class Program:
    build: Callable[[bool], Built]
    ways: tuple[str, ...]
    group: str = "others"
    #: What the way "layers" makes of the module, and the dtype of the result's parts.
    rewrite: Callable[..., nn.Module] | None = None
    dtype: torch.dtype = torch.float32


def _of_the_ten(name: str) -> Program:
    ways = (*_AS_WRITTEN, "native-compiled", "autocast", *["jax"] * (name in _IN_JAX))
    return Program(models.WORKLOADS[name], ways, "programs")


PROGRAMS = {
    **{name: _of_the_ten(name) for name in models.WORKLOADS},
    "neuralop": Program(others.neuralop, _AS_WRITTEN),
    "radar": Program(others.radar, _AS_WRITTEN),
    "ptychography": Program(others.ptychography, _AS_WRITTEN),
    "lru_layers": Program(models.lru, ("native", "layers"), rewrite=rewrites.lru),
    "unet_layers": Program(
        models.unet, ("native", "layers"), rewrite=rewrites.unet, dtype=torch.bfloat16
    ),
    "transformer": Program(others.transformer, ("native", "mode")),
}
