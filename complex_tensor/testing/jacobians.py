"""Whole Jacobians over the real and imaginary parts, by autograd and by central differences.

The function runs once for each step and each seed. All the arithmetic around it is done
for the whole batch at once, on real tensors.
"""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from complex_tensor._core.tensor import split
from complex_tensor.testing.values import Call, gradients, real_values


def jacobians(call: Call, step: float) -> list[tuple[Tensor, Tensor]]:
    """For each input, autograd's matrix and the numerical one, with a row for each output part."""
    outputs = call.function(*call.tensors)
    live = [index for index, y in enumerate(outputs) if y.requires_grad and y.numel()]
    rows = [
        gradients([y], call.tensors, [_holding(unit, y)], keep=True)
        for y in (outputs[index] for index in live)
        for unit in _units(real_values(y))
    ]
    return [
        (_matrix(row[index] for row in rows), _slopes(call, index, live, step))
        if rows and x.numel()
        else (torch.zeros(0), torch.zeros(0))
        for index, x in enumerate(call.tensors)
    ]


@torch.no_grad()
def _slopes(call: Call, index: int, live: Sequence[int], step: float) -> Tensor:
    before, x, after = call.tensors[:index], call.tensors[index], call.tensors[index + 1 :]
    values = real_values(x)
    steps = step * _units(values)
    results = [
        call.function(*before, _holding(moved, x), *after)
        for moved in torch.cat((values + steps, values - steps))
    ]
    ahead, behind = torch.cat([_matrix(y[k] for y in results) for k in live], 1).chunk(2)
    return (ahead - behind).T / (2 * step)


def _units(like: Tensor) -> Tensor:
    return torch.eye(like.numel(), dtype=like.dtype, device=like.device).view(-1, *like.shape)


def _holding(values: Tensor, like: Tensor) -> Tensor:
    """A new tensor in the form of ``like``, whose ``real_values`` are these."""
    x = torch.empty_like(like)
    (split(x).parts if x.is_complex() else x).copy_(values)
    return x


def _matrix(tensors: Iterable[Tensor]) -> Tensor:
    rows = torch.stack(list(map(real_values, tensors)))
    return rows.reshape(len(rows), -1)
