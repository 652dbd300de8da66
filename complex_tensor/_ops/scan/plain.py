"""The recurrence in differentiable real ops, with work in proportion to the length."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.eager import holds
from complex_tensor._core.operands import Form
from complex_tensor._formulas.arithmetic import add, mul, product
from complex_tensor._formulas.pair import Pair
from complex_tensor._fused.values import from_value, to_value

# Stretches of steps along dim 0: the parts of their gains, and then those of their offsets, if any.
# A gain that is the same for all has one row.
Stretches = list[Tensor]


def recurrence(
    form: Form, a: Tensor | None, b: Tensor | None, initial: Tensor | None, dim: int, reverse: bool
) -> Tensor:
    shape = torch.broadcast_shapes(*(x.shape for x in (a, b, initial) if x is not None))

    def rows(x: Any, full: bool) -> Any:
        """In float64, since a product of gates can overflow where no state does."""
        x = x.expand(shape) if full else x[(None,) * (len(shape) - x.dim())]
        z: Any = to_value(x, form.dtype if a is None else torch.float64)
        parts = (
            part.movedim(dim, 0) for part in (z if x.is_complex() else (z, torch.zeros_like(z)))
        )
        return Pair(*(part.flip(0) if reverse else part for part in parts))

    if a is None:
        h = [part.cumsum(0) for part in rows(b, True)]
    elif b is None:
        h = _prefixes(list(rows(a, True)))
    else:
        gate, terms = rows(a, False), rows(b, True)
        if initial is not None:
            first: Any = add(
                mul(Pair(gate.re[:1], gate.im[:1]), rows(initial, False)), _first(terms)
            )
            terms = Pair(*(torch.cat((x, y[1:])) for x, y in zip(first, terms, strict=True)))
        h = _prefixes([*gate, *terms])
    parts = ((part.flip(0) if reverse else part).movedim(0, dim).contiguous() for part in h)
    is_complex = any(x.is_complex() for x in (a, b, initial) if x is not None)
    return from_value(Pair(*parts) if is_complex else next(parts), form)


def _first(z: Pair) -> Pair:
    return Pair(z.re[:1], z.im[:1])


def _taken(stretches: Stretches, take: Callable[[Tensor], Tensor]) -> Stretches:
    is_constant = len(stretches) == 4 and holds(stretches[0].shape[0] == 1)
    return [x if is_constant and i < 2 else take(x) for i, x in enumerate(stretches)]


def _applied(stretches: Stretches, states: Stretches) -> Stretches:
    scaled = product(Pair(*stretches[:2]), Pair(*states))
    return list(add(scaled, Pair(*stretches[2:])) if stretches[2:] else scaled)


def _joined(earlier: Stretches, later: Stretches) -> Stretches:
    gain = _applied(later[:2], earlier[:2])
    return gain + _applied(later, earlier[2:]) if earlier[2:] else gain


def _prefixes(steps: Stretches) -> Stretches:
    """Each state. Pairs of steps give the odd ones, and one more step the even (Brent, Kung)."""
    length = steps[-1].shape[0]
    if not isinstance(length, int) and torch.compiler.is_exporting():
        return _prefixes_of_any_length(steps)
    if length <= 1:
        # An empty sum puts the gate in the graph, so that it gets a gradient of zero.
        return [x + gate[:0].sum() for x, gate in zip(steps[-2:], steps, strict=False)]
    half = length // 2
    earlier = _taken(steps, lambda x: x[: 2 * half : 2])
    odd = _prefixes(_joined(earlier, _taken(steps, lambda x: x[1::2])))
    even = _applied(_taken(steps, lambda x: x[2::2]), [x[: (length - 1) // 2] for x in odd])
    even = [torch.cat((first[:1], rest)) for first, rest in zip(steps[-2:], even, strict=True)]
    return [
        torch.cat((torch.stack((x[:half], y), 1).flatten(0, 1), x[half:]))
        for x, y in zip(even, odd, strict=True)
    ]


def _prefixes_of_any_length(steps: Stretches) -> Stretches:
    """Rounds that each double their reach (Hillis, Steele), up to the greatest length declared."""
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    length = steps[-1].shape[0]
    steps = [x.expand(length, *x.shape[1:]) for x in steps]
    times, reach = torch.arange(length, device=steps[0].device), 1
    while reach < 2**31 and not statically_known_true(length <= reach):
        joined = _joined([x[(times - reach).clamp(min=0)] for x in steps], steps)
        has_earlier = (times >= reach).view(-1, *[1] * (steps[0].dim() - 1))
        steps = [torch.where(has_earlier, new, old) for new, old in zip(joined, steps, strict=True)]
        reach *= 2
    return steps[-2:]
