"""Random programs. Each step is tried on native tensors, and kept if its result is well defined."""

import math
import random
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

from tests.fuzz.steps import KINDS

INPUTS = ("z", "w", "s", "x", "k", "m")
"""Two complex tensors and one without dims; a real, an integer and a bool tensor."""
SIZES = (1, 2, 2, 3, 3, 4, 4, 5, 8)
LONG_SIZES = (0, 16, 33, 64, 256)
NUMBERS = ("2", "-3", "0.5", "True", "1j", "(1.5-0.5j)", "(2+0j)", "np.float32(1.5)", "np.int64(2)")
SCALAR_TENSORS = ("T(2)", "T(True)", "T(-1.5)", "T(0.5+1j)", "T(2j).conj()", "T(3).byte()")
LARGEST, MARGIN = 1e4, 0.02
MOST_ELEMENTS = 2048
"""Of any variable. A step that is tried, such as an outer product, may make the square of it."""


@dataclass(frozen=True)
class Program:
    seed: int
    shapes: tuple[tuple[int, ...], ...]
    layouts: tuple[str, ...]
    """Of the complex inputs, and last of the gradients that the backward pass is given."""
    dtype: torch.dtype
    differentiated: tuple[str, ...]
    statements: tuple[str, ...] = ()

    def source(self):
        made = [line.split(" = ")[0] for line in self.statements if line.startswith("v")]
        names = [*INPUTS, *dict.fromkeys(filter(str.isidentifier, made))]
        body = "".join(f"    {line}\n" for line in self.statements)
        results = ", ".join(f"{name!r}: {name}" for name in names)
        return f"def program({', '.join(INPUTS)}):\n{body}    return {{{results}}}\n"

    def function(self, device, graph_break=lambda: None):
        names = _names(device) | {"graph_break": graph_break}
        exec(self.source(), names)
        return names["program"]

    def leaves(self, call=0):
        """Values that float32 holds exactly, a little different in each call."""
        generator = torch.Generator().manual_seed(self.seed)
        dtypes = (torch.complex64,) * 3 + (torch.float32,) * 3
        *floats, k, m = (
            torch.randn(shape, dtype=dtype, generator=generator)
            for shape, dtype in zip(self.shapes, dtypes, strict=True)
        )
        floats = (x * (1 + call / 256) for x in floats)
        wide = (x.cdouble() if x.is_complex() else x.double() for x in floats)
        return dict(zip(INPUTS, (*wide, (2 * k).long(), m > 0), strict=True))

    def __str__(self):
        shapes = dict(zip(INPUTS, self.shapes, strict=True))
        return (
            f"# seed {self.seed}, {self.dtype}, {self.layouts}, gradients of {self.differentiated}"
            f"\n# {shapes}\n" + "\n".join(self.statements)
        )


def _names(device):
    return {"torch": torch, "F": F, "np": np, "T": partial(torch.tensor, device=device)}


class Blanks(dict):
    """What fills the blanks of one step. ``IndexError`` means that no variable suits."""

    def __init__(self, rng, variables):
        self.rng, self.variables = rng, variables

    def __missing__(self, blank):
        self[blank] = getattr(self, blank)()
        return self[blank]

    def _variable(self, suits):
        names = [name for name, value in self.variables.items() if suits(value)]
        return self.rng.choice(names + names[-2:] * 2)

    def shape(self):
        return self.variables[self["z"]].shape

    def z(self):
        return self._variable(torch.is_complex)

    def x(self):
        return self._variable(torch.is_floating_point)

    w, y = z, x

    def n(self):
        """Complex, and nowhere near zero."""
        return self._variable(lambda z: z.is_complex() and (z.abs() > MARGIN).all())

    def o(self):
        """Complex, and off the axes, where cuts and poles lie."""
        return self._variable(
            lambda z: z.is_complex() and (z.real.abs().minimum(z.imag.abs()) > MARGIN).all()
        )

    def any(self):
        return self._variable(torch.is_tensor)

    def tensor(self):
        """Of any dtype, with the shape of ``z``."""
        return self._variable(lambda x: x.shape == self.shape())

    def c(self):
        return self.rng.choice(NUMBERS)

    def scalar(self):
        return self.rng.choice(
            [self.c(), self.rng.choice(SCALAR_TENSORS), self._variable(lambda x: not x.dim())]
        )

    def a(self):
        return self.rng.choice([self.any, self.any, self.scalar])()

    def d(self):
        return self.rng.choice(range(-len(self.shape()), len(self.shape())))

    e = d

    def front(self):
        """The slices before dim ``d``."""
        return ":, " * (self["d"] % len(self.shape()))

    def at(self):
        return self.rng.choice(range(self.shape()[self["d"]]))

    def last(self):
        return self.shape()[-1]

    def index(self):
        return f"T({[self.at() for _ in range(3)]})"

    def distinct(self):
        return f"T({list({self.at() for _ in range(3)})})"

    def places(self):
        """An index with the shape of ``z``, in which some targets repeat."""
        size = self.shape()[self["d"]]
        return f"(torch.arange({self.shape().numel()}, device=k.device) ** 2 % {size})" + (
            f".view({tuple(self.shape())})"
        )

    def mask(self):
        return self.rng.choice(["m", f"({self['z']}.abs() > 0.9371)", f"({self.x()} > 0.2137)"])

    def gram(self):
        """A matrix that is safe to invert."""
        z = self["z"]
        return f"({z} @ {z}.mH + 4 * torch.eye({self.shape()[-2]}, device=k.device))"

    def slice(self):
        return self.rng.choice(["1:", ":-1", "::2", "1::2", ":1", ":"])

    def size(self):
        return self.rng.choice([1, 2, 3, 4, 8, 16, 64])

    def shift(self):
        return self.rng.choice([-1, 0, 1, 2])

    def power(self):
        return self.rng.choice([1, 2, 3, 4, 5])

    def norm(self):
        return self.rng.choice(["None", "'ortho'", "'forward'"])


def _draw_inputs(rng, seed):
    shape = [rng.choice(SIZES) for _ in range(rng.choice([1, 2, 2, 2, 3, 3, 4]))]
    if rng.random() < 0.15:
        shape[rng.randrange(len(shape))] = rng.choice(LONG_SIZES)
    while math.prod(shape) > MOST_ELEMENTS:
        shape.remove(min(shape))

    def alike():
        if rng.random() < 0.7:
            return tuple(shape)
        return tuple(rng.choice([1, size]) for size in shape[rng.randrange(len(shape)) :])

    ours, either = ("planar", "interleaved"), ("planar", "interleaved", "native")
    return Program(
        seed,
        shapes=(tuple(shape), alike(), (), alike(), alike(), alike()),
        layouts=tuple(map(rng.choice, (ours, either, either, either))),
        dtype=rng.choice([torch.complex128, torch.complex64]),
        differentiated=tuple(x for x in "zwsx" if rng.random() < 0.8) * (rng.random() < 0.6),
    )


def _state(program):
    leaves = program.leaves()
    for name in program.differentiated:
        leaves[name].requires_grad_()
    return program.function("cpu")(*(x.clone() for x in leaves.values()))


def _overlaps_itself(x):
    reach = 1
    for stride, size in sorted(zip(x.stride(), x.shape, strict=True)):
        if size > 1 and stride < reach:
            return True
        reach += stride * (size - 1)
    return False


def _is_defined_write(step, blanks, variables):
    """Native's result is arbitrary where the target overlaps itself or another operand."""
    blank = "z" if "{z}" in step else "x"
    target = variables[blanks[blank]]
    others = [variables.get(name) for key, name in blanks.items() if key != blank]
    memory = target.untyped_storage().data_ptr()
    return not _overlaps_itself(target) and not any(
        x is not None and x.untyped_storage().data_ptr() == memory for x in others
    )


def _misleads_native_views(step, blanks, variables):
    """Native takes a conjugate or a part anew from its reshaped base, and gets a wrong gradient."""
    base = variables[blanks["z" if "{z}" in step else "x"]]
    views = (x for x in variables.values() if x._base is base and x.requires_grad)
    return any(x.is_conj() or x.dtype != base.dtype for x in views)


def _is_tame(x):
    return x.numel() <= MOST_ELEMENTS and x.dim() <= 5 and bool((x.detach().abs() < LARGEST).all())


def _check_backward(variables):
    for x in variables.values():
        if x.requires_grad:
            x.backward(torch.ones_like(x), retain_graph=True)


def _extended(program, variables, rng, kind):
    """``program`` with one more step, and its variables; as it was if no step of the kind suits."""
    for step in rng.choices(KINDS[kind][1], k=4):
        for _ in range(3):
            blanks = Blanks(rng, variables)
            try:
                line = step.format_map(blanks)
            except (IndexError, ZeroDivisionError):
                continue
            if kind == "write" and not _is_defined_write(step, blanks, variables):
                continue
            if kind == "reshape" and _misleads_native_views(step, blanks, variables):
                continue
            if "resize_" in step and _overlaps_itself(variables[blanks["z"]]):
                continue  # It would grow into memory that nothing has written.
            changes = kind in ("write", "reshape", "break")
            name = f"v{len(program.statements)}"
            line = line if changes else f"{name} = {line}"
            longer = replace(program, statements=(*program.statements, line))
            try:
                if changes:
                    after = _state(longer)
                    _check_backward(after)
                    if "out=" in line and after[blanks["z"]].shape != blanks.shape():
                        continue  # Torch has deprecated an `out=` of another shape.
                else:
                    value = eval(line.split(" = ", 1)[1], _names("cpu") | variables)
                    after = variables | {name: value}
                    _check_backward({name: value})
                if all(_is_tame(x) for x in after.values() if x.dtype != torch.bool):
                    return longer, after
            except (RuntimeError, IndexError, TypeError, ValueError, AttributeError):
                continue
    return program, variables


def draw(seed):
    rng = random.Random(seed)
    program = _draw_inputs(rng, seed)
    variables = _state(program)
    weights = [weight for weight, _ in KINDS.values()]
    for kind in rng.choices(list(KINDS), weights, k=rng.randint(3, 9)):
        program, variables = _extended(program, variables, rng, kind)
    return program
