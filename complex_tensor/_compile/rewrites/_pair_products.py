"""Recognising a complex product that is written out on the two parts of real pairs."""

from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from complex_tensor._compat.graphs import value_of
from complex_tensor._compile.rewrites._zeros import is_pair_dim, lone_part

aten = torch.ops.aten

_DEEPEST = 12


class _Term(NamedTuple):
    """``sign`` times a product of ``parts``, each of which is some pairs and an index into them."""

    sign: int
    parts: tuple[tuple[Node, int], ...]


class _Opaque(Exception):
    """The value is no short sum of such terms."""


def as_product(node: Node) -> dict[Node, bool] | None:
    """The two factors whose product has these pairs, and whether each is conjugated."""
    try:
        re, im = (_part(node, index, _DEEPEST) for index in (0, 1))
    except _Opaque:
        return None
    factors = sorted({x for term in re for x, _ in term.parts})
    if (len(re), len(im), len(factors)) != (2, 2, 2):
        return None
    a, b = factors

    def sign(terms: list[_Term], i: int, j: int) -> int:
        return sum(term.sign for term in terms if sorted(term.parts) == [(a, i), (b, j)])

    # (a0 + i·s·a1)(b0 + i·t·b1) = a0·b0 - s·t·a1·b1 + i·(s·a1·b0 + t·a0·b1)
    s, t = sign(im, 1, 0), sign(im, 0, 1)
    is_product = s * t and (sign(re, 0, 0), sign(re, 1, 1)) == (1, -s * t)
    return {a: s < 0, b: t < 0} if is_product else None


def _part(pairs: Any, index: int, depth: int) -> list[_Term]:
    if not (isinstance(pairs, Node) and depth) or pairs.kwargs:
        raise _Opaque
    op = pairs.target
    args: Any = pairs.args
    if op is aten.add.Tensor:
        return [term for x in args for term in _part(x, index, depth - 1)]
    if found := lone_part(pairs):
        return _terms(found[0], depth - 1) if found[1] == index else []
    if op in (aten.stack.default, aten.cat.default) and is_pair_dim(pairs, (*args, 0)[1]):
        if op is aten.stack.default:
            return _terms(args[0][index], depth - 1)
        lasts = (-1, value_of(pairs).dim() - 1)
        if all(x.target is aten.unsqueeze.default and x.args[1] in lasts for x in args[0]):
            return _terms(args[0][index].args[0], depth - 1)
    raise _Opaque


def _terms(x: Any, depth: int) -> list[_Term]:
    if not (isinstance(value_of(x), Tensor) and depth) or x.kwargs:
        raise _Opaque
    if x.target is aten.select.int and is_pair_dim(*x.args[:2]) and isinstance(x.args[2], int):
        return _selected(x.args[0], x.args[2] % 2, min(depth - 1, 3))
    if x.target not in (aten.neg.default, aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor):
        raise _Opaque
    *first, last = (_terms(each, depth - 1) for each in x.args)
    if any(len(terms) > 2 for terms in (*first, last)):
        raise _Opaque
    if x.target is aten.mul.Tensor:
        return [_Term(a.sign * b.sign, a.parts + b.parts) for a in first[0] for b in last]
    sign = 1 if x.target is aten.add.Tensor else -1
    return [*(first[0] if first else ()), *(term._replace(sign=sign * term.sign) for term in last)]


def _selected(pairs: Node, index: int, depth: int) -> list[_Term]:
    """One part of some pairs, seen through a conjugate that is written out."""
    with suppress(_Opaque):
        parts = [_part(pairs, k, depth) for k in (0, 1)]
        if all(len(terms) == 1 and len(terms[0].parts) == 1 for terms in parts):
            return parts[index]
    return [_Term(1, ((pairs, index),))]
