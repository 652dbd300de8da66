"""Each transform, with the padding, shifts, products and crops around it, as one fused op.

A chain grows from a transform along the dataflow, in both directions, while no value in it is
needed elsewhere. The graph holds both passes, so gradients are chains like any other.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace as with_fields
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from complex_tensor._compat.graphs import is_in_backward_pass, known_to_be, value_of
from complex_tensor._compile.aliasing import base_node, viewed_node
from complex_tensor._compile.editing import replace
from complex_tensor._compile.rewrites._fourier_links import (
    TRANSFORMS,
    Link,
    Role,
    links_to,
    sums_to,
    upstream,
)
from complex_tensor._compile.rewrites._zeros import reads_values
from complex_tensor._compile.strides import memory_order
from complex_tensor._core.operands import Form
from complex_tensor._ops.fft.chirps import has_kernels, outruns_library, untiled_lengths
from complex_tensor._ops.fft.op import FourierChain
from complex_tensor._ops.fft.schedule import transforms_in, with_real_transforms
from complex_tensor._ops.fft.steps import (
    Add,
    Along,
    Frames,
    Mask,
    Modulus,
    Multiply,
    RealPart,
    Resize,
    Step,
    real_signal_by_library,
)
from complex_tensor._parts.layout import Blank

aten = torch.ops.aten

ORDER = 60
_MOST_FACTORS = 16
_TERMS = ("addend", "subtrahend")
_NATIVE = Form(torch.float32, subclass=False, planar=False)

Axes = list[int | None]
"""For each dim of a node, the dim of the chain that it is. None is a dim of size one."""


def rewrite(graph: Graph) -> None:
    transforms = [node for node in graph.nodes if node.target in TRANSFORMS]
    for node in reversed(transforms):
        if not node.users:
            continue
        fused = any(map(_halve, _chains(node))) or any(map(_fuse, _chains(node)))
        if not fused and node.target is aten._fft_c2r.default and value_of(node).is_cuda:
            replace(node, real_signal_by_library, *node.args)
        graph.eliminate_dead_code()


def _chains(transform: Node) -> Iterator[list[Link]]:
    """The chains whose last transform this is, from the longest."""
    for own in links_to(transform):
        before, after = _links_before(own), _links_after(transform)
        for start in range(len(before) + 1):
            yield [*before[start:], own, *after]
            if after:
                yield [*before[start:], own]


def _other_users(link: Link) -> list[Node]:
    own = {link.node, *link.inner}
    values = (link.source, *link.inner)
    return [user for x in values for user in x.users if user not in own and reads_values(user, x)]


def _is_computed(node: Node) -> bool:
    """Whether Inductor would compute it inside its reader's loop, and never store it."""
    return torch.Tag.pointwise in getattr(base_node(node).target, "tags", ())


def _is_as_large(x: Node, result: Node) -> bool:
    """Whether it has as many elements, not counting those that ``expand`` repeats."""
    value = value_of(x)
    sizes = (
        n for n, step in zip(value.shape, value.stride(), strict=True) if not known_to_be(step, 0)
    )
    return known_to_be(math.prod(sizes), value_of(result).numel())


def _costs_a_pass(x: Node, result: Node) -> bool:
    return _is_computed(x) and _is_as_large(x, result)


def _factor_costs_a_pass(link: Link) -> bool:
    if link.factor is None:
        return False
    factor = _factor_of(link.factor)[0]
    return (link.role != "factor" or _is_computed(factor)) and _is_as_large(factor, link.node)


def _follows_transform(node: Node) -> bool:
    return any(x.target in TRANSFORMS for x in upstream(node))


def _best_link(node: Node) -> Link | None:
    def merit(link: Link) -> tuple[bool, bool]:
        return _is_as_large(link.source, node), _follows_transform(link.source)

    sums = (x for x in sums_to(node) if _follows_transform(x.source) and not _other_users(x))
    links = links_to(node) or list(sums)
    link = max(links, key=merit) if len(links) > 1 else next(iter(links), None)
    if link is None or link.factor is None:
        return link
    is_wasteful = _costs_a_pass(link.source, node) and _factor_costs_a_pass(link)
    return None if is_wasteful and not _follows_transform(link.source) else link


def _only_pads(link: Link) -> bool:
    widens = (isinstance(x, Frames) or (isinstance(x, Resize) and x.pads) for x in link.steps)
    return link.factor is None and all(widens)


def _links_before(last: Link) -> list[Link]:
    links: list[Link] = []
    head, is_repeated = last, False
    while (link := _best_link(head.source)) and Modulus() not in link.steps:
        transforms, others = transforms_in(link.steps), _other_users(head)
        # A spectrum that only the backward pass also needs is computed again there, and not kept.
        is_saved = len(transforms) == 1 and not is_in_backward_pass(last.node)
        is_saved = is_saved and all(map(is_in_backward_pass, others))
        if (transforms and is_repeated) or (others and not (is_saved or _only_pads(link))):
            break
        links.insert(0, link)
        head, is_repeated = link, is_repeated or bool(others)
        factors = sum(each.factor is not None for each in links)
        if factors == _MOST_FACTORS or any(isinstance(step, Frames) for step in link.steps):
            break
    # A sum saves a pass only between transforms: elsewhere Inductor fuses it with its terms.
    leading = itertools.takewhile(lambda link: not transforms_in(link.steps), links)
    start = max((at + 1 for at, link in enumerate(leading) if link.role in _TERMS), default=0)
    return list(itertools.dropwhile(_is_better_outside, links[start:]))


def _is_better_outside(first: Link) -> bool:
    """The kernel can read any view, and a copy of a computed value only chooses its layout."""
    if first.node.target is aten.clone.default:
        return _is_computed(first.source) and not viewed_node(first.source)
    return not (first.steps or first.inner) and viewed_node(first.node) is not None


def _readers(node: Node, depth: int = 3) -> Iterator[Node]:
    for user in node.users if depth else ():
        yield user
        yield from _readers(user, depth - 1)


def _can_be_stored(link: Link) -> bool:
    if any(isinstance(step, Frames) or getattr(step, "pads", False) for step in link.steps):
        return False
    if link.factor is not None and (
        not _is_as_large(link.source, link.node) or _factor_costs_a_pass(link)
    ):
        return False
    # Zero is added to clear the sign of a zero, which only a transform can forget.
    if link.node.target is aten.add.Tensor and not link.steps:
        return False
    return not transforms_in(link.steps) and link.factor is not link.source


def _links_after(node: Node) -> list[Link]:
    links: list[Link] = []
    while not (links and Modulus() in links[-1].steps):
        if sum(reads_values(user, node) for user in node.users) > 2:
            break
        own = (link for user in _readers(node) for link in links_to(user) if link.source is node)
        link = next((x for x in own if _can_be_stored(x) and not _other_users(x)), None)
        if link is None:
            break
        links.append(link)
        node = link.node
    while links and not _saves_a_pass(links[-1]):
        del links[-1]
    return links


def _saves_a_pass(last: Link) -> bool:
    """A cast to complex would store zeros, and a copy in another order would scatter the stores."""
    if last.steps or last.factor or last.scale != 1:
        return True
    old, new = value_of((last.source, last.node))
    is_copy = viewed_node(last.node) is None
    return is_copy and old.dtype == new.dtype and memory_order(old) == memory_order(new)


def _factor_of(node: Node) -> tuple[Node, bool]:
    """The tensor behind copies and conjugations, and whether it is to be conjugated."""
    conj = False
    while node.target in (aten._conj.default, aten.clone.default, aten.detach.default):
        source = node.args[0]
        if not isinstance(source, Node):
            break
        node, conj = source, conj != (node.target is aten._conj.default)
    return node, conj


def _placed(x: Tensor, axes: Axes) -> Tensor:
    """A view of ``x`` with each dim where the chain has it."""
    if axes == list(range(-len(axes), 0)):
        return x
    x = x.squeeze([dim for dim, axis in enumerate(axes) if axis is None])
    homes = [axis for axis in axes if axis is not None]
    x = x[(None,) * (-min(homes, default=0) - len(homes))]
    return x.movedim(list(range(-len(homes), 0)), homes)


class _Assembly:
    """The steps and factors of links, in the dims of the first link's source."""

    def __init__(self, links: Sequence[Link]) -> None:
        self.source, self.last = links[0].source, links[-1].node
        self.rank = value_of(self.source).dim()
        self.axes: Axes = list(range(-self.rank, 0))
        self.steps: list[Step] = []
        self.factors: list[tuple[Node, Axes, Role]] = []
        self.scale = 1.0
        for link in links:
            self.scale *= link.scale
            if link.axes is not None:
                self.axes = [None if dim is None else self.axes[dim] for dim in link.axes]
            for step in link.steps:
                self._add(step)
            if link.factor is not None:
                self._multiply(*_factor_of(link.factor), link.role)

    def _home(self, dim: int) -> int:
        axis = self.axes[dim]
        if axis is None:
            self.rank += 1
            axis = self.axes[dim] = -self.rank
        return axis

    def _add(self, step: Step) -> None:
        if isinstance(step, Frames):
            self.rank += 1
            self.axes = list(range(-self.rank, 0))
        self.steps.append(
            with_fields(step, dim=self._home(step.dim)) if isinstance(step, Along) else step
        )

    def _multiply(self, factor: Node, conj: bool, role: Role) -> None:
        shape = value_of(factor).shape
        self.axes = [None] * (len(shape) - len(self.axes)) + self.axes
        axes = [None if known_to_be(shape[d], 1) else self._home(d) for d in range(-len(shape), 0)]
        if role in _TERMS:
            self.steps.append(Add(len(self.factors), conj, role == "subtrahend", self.scale))
            self.scale = 1.0
        else:
            kind = Mask if role in ("keeps", "clears") else Multiply
            self.steps.append(kind(len(self.factors), conj))
        self.factors.append((factor, axes, role))

    def op(self) -> FourierChain:
        kept = [self.axes[dim] for dim in memory_order(value_of(self.last))]
        dropped = [axis for axis in range(-self.rank, 0) if axis not in kept]
        order = tuple(axis + self.rank for axis in (*dropped, *kept) if axis is not None)
        return FourierChain(with_real_transforms(self.steps), self.scale, order, _NATIVE)

    def blanks(self) -> list[Blank]:
        """What the op's tensors are like."""
        source = value_of(self.source)
        new = self.rank - source.dim() - isinstance(self.steps[0], Frames)
        shapes = [(1,) * new + tuple(source.shape)]
        for factor, axes, _ in self.factors:
            sizes = dict(zip(axes, value_of(factor).shape, strict=True))
            shapes.append(tuple(sizes.get(axis, 1) for axis in range(-self.rank, 0)))
        tensors = [source, *(value_of(factor) for factor, *_ in self.factors)]
        return [
            Blank(shape, torch.float32, False if x.is_complex() else None)
            for shape, x in zip(shapes, tensors, strict=True)
        ]


def _fuse(links: Sequence[Link]) -> bool:
    assembly = _Assembly(links)
    op, blanks, value = assembly.op(), assembly.blanks(), value_of(assembly.last)
    scales = [op.scale, *(step.weight for step in op.steps if isinstance(step, Add))]
    if not op.supports(value.device, blanks) or not all(2**-100 < abs(x) < 2**100 for x in scales):
        return False
    if _is_quicker_in_library(op, value.device):
        return False

    def run(x: Tensor, *factors: Tensor) -> Any:
        x = x[(None,) * (len(blanks[0].shape) - x.dim())]
        uses = zip(factors, assembly.factors, strict=True)
        y = op.below_autograd(
            x, *(_readable(_placed(h, axes), role) for h, (_, axes, role) in uses)
        )
        kept = [axis for axis in assembly.axes if axis is not None]
        y = y.permute(*(axis for axis in range(-y.dim(), 0) if axis not in kept), *kept)
        y = y.squeeze(list(range(y.dim() - len(kept))))
        return y[tuple(None if axis is None else slice(None) for axis in assembly.axes)]

    return replace(
        assembly.last, run, assembly.source, *(factor for factor, *_ in assembly.factors)
    )


def _is_quicker_in_library(op: FourierChain, device: torch.device) -> bool:
    """Bluestein's form takes longer than a copy, and so must save a pass or a slow kernel."""
    is_bare = op.scale == 1 and list(op.steps) == transforms_in(op.steps)
    lengths = untiled_lengths(op.steps, device)
    return is_bare and bool(lengths) and not any(map(outruns_library, lengths))


def _halve(links: Sequence[Link]) -> bool:
    """Give the library an inverse real transform that we lack, for autograd's complex one."""
    steps = [step for link in links for step in link.steps]
    if RealPart() not in steps or any(x.factor or x.axes is not None for x in links):
        return False
    halved, scale = with_real_transforms(steps), math.prod(link.scale for link in links)
    if RealPart() in halved or sum(link.node.target in TRANSFORMS for link in links) > 1:
        return False
    if has_kernels(halved, value_of(links[0].node).device):
        return False

    def run(x: Tensor) -> Tensor:
        x = x * scale
        for step in halved:
            x = step.apply(x, ())
        return x

    return value_of(links[0].source).is_complex() and replace(links[-1].node, run, links[0].source)


def _readable(factor: Tensor, role: Role) -> Tensor:
    """What the kernel multiplies or masks by, in a dtype that it reads."""
    if role != "divisor" and factor.dtype in (torch.float16, torch.bfloat16):
        return factor
    factor = ~factor if role == "clears" else factor
    factor = factor.to(torch.complex64 if factor.is_complex() else torch.float32)
    return factor.reciprocal() if role == "divisor" else factor
