"""The schedulers of diffusers, on complex samples. It is never imported here."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.dispatch import tree_leaves, tree_map
from complex_tensor._core.operands import is_complex, visible_part_dtype
from complex_tensor._fused.linear_maps import like_parts

_SAMPLES = ("sample", "original_samples", "model_output", "noise", "variance_noise")


class ComplexScheduler:
    """``scheduler``, whose methods take and return complex tensors. It runs on their real pairs.

    Its noise has variance 1 in each part, so ``E|noise|² = 2``: twice that of ``torch.randn`` with
    a complex dtype. Draw the noise for training and the first sample with ``randn_like``.
    """

    scheduler: Any

    def __init__(self, scheduler: Any) -> None:
        if isinstance(scheduler, type) or not hasattr(scheduler, "set_timesteps"):
            raise TypeError(f"scheduler must be an instance of a scheduler, not {scheduler!r}")
        vars(self)["scheduler"] = scheduler

    @staticmethod
    def randn_like(sample: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """Noise of the variance that the scheduler assumes, in the form of ``sample``."""
        if not is_complex(sample):
            raise TypeError(f"sample must be a complex tensor, not {_kind(sample)}")
        device = sample.device if generator is None else generator.device
        pairs = torch.randn(
            (*sample.shape, 2), generator=generator, dtype=visible_part_dtype(sample), device=device
        )
        return like_parts(*pairs.to(sample.device).unbind(-1), sample)

    def __getattr__(self, name: str) -> Any:
        if name == "scheduler" or name.startswith("__"):  # as copy and pickle ask
            raise AttributeError(name)
        value = getattr(self.scheduler, name)
        return _on_pairs(value) if inspect.ismethod(value) else value

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.scheduler, name, value)

    def __len__(self) -> int:
        return len(self.scheduler)

    def __repr__(self) -> str:
        return f"ComplexScheduler({self.scheduler!r})"


def _on_pairs(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        samples = [x for x in tree_leaves((args, kwargs)) if is_complex(x)]
        if not samples:
            return method(*args, **kwargs)
        bound = inspect.signature(method).bind(*args, **kwargs)
        for name, value in bound.arguments.items():
            bound.arguments[name] = tree_map(functools.partial(_as_pairs, name), value)

        def as_complex(x: Any) -> Any:
            holds_pairs = isinstance(x, Tensor) and x.is_floating_point() and x.shape[-1:] == (2,)
            return like_parts(*x.unbind(-1), *samples) if holds_pairs else x

        return tree_map(as_complex, method(*bound.args, **bound.kwargs))

    return call


def _as_pairs(name: str, x: Any) -> Any:
    if not isinstance(x, Tensor):
        return x
    if x.is_complex():
        return torch.view_as_real(x.resolve_conj())
    if name == "mask":
        return x.unsqueeze(-1)
    if name in _SAMPLES or x.dim() > 1:  # It would be broadcast against the pairs.
        raise TypeError(
            f"{name} cannot be a real tensor of shape {tuple(x.shape)} beside complex samples"
        )
    return x


def _kind(x: Any) -> Any:
    return x.dtype if isinstance(x, Tensor) else type(x).__name__
