"""Padding and packing sequences, for which torch makes a native result and copies into it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.dispatch import OpOverload, intercept, tree_leaves, tree_map
from complex_tensor._core.conversions import join
from complex_tensor._core.operands import result_is_planar

aten = torch.ops.aten


def _on_each_part(op: OpOverload, proceed: Callable[..., Any], data: Any, *args: Any) -> Any:
    sequences = tree_leaves(data)
    if not sequences[0].is_complex():
        return proceed(data, *args)
    imaginary = tree_map(lambda x: x.imag if x.is_complex() else torch.zeros_like(x), data)
    re = op(tree_map(torch.real, data), *args)
    im = op(imaginary, *(0.0 if i == _PADDING.get(op) else x for i, x in enumerate(args)))
    planar = result_is_planar(sequences)
    return join(re, im, planar) if isinstance(re, Tensor) else (join(re[0], im[0], planar), re[1])


# For each op, the place of the padding value among the arguments after the data.
_PADDING = {
    aten.pad_sequence.default: 1,
    aten._pad_packed_sequence.default: 2,
    aten._pack_padded_sequence.default: None,
}
for _op in _PADDING:
    intercept(_op)(partial(_on_each_part, _op))
