"""Cutting a chain into passes over memory, each along one dim.

Steps along different dims commute. So padding waits for the pass that needs it, and cropping is
done as soon as it can be: lines that are zero or unwanted are never transformed.
"""

from collections.abc import Sequence
from dataclasses import replace

from complex_tensor._ops.fft.steps import (
    Add,
    Along,
    Chirp,
    Multiply,
    RealEnds,
    RealPart,
    Resize,
    Roll,
    Shape,
    Step,
    Transform,
    Weigh,
    to_real,
)

_MOST_TRANSFORMS_A_PASS = 2


def transforms_in(steps: Sequence[Step]) -> list[Transform]:
    return [step for step in steps if isinstance(step, Transform)]


def _pads(step: Step) -> bool:
    return isinstance(step, Resize) and step.pads


def _is_real(step: Step) -> bool:
    return isinstance(step, Transform) and type(step) is not Transform


def _commute(a: Step, b: Step, operands: Sequence[Shape]) -> bool:
    if isinstance(a, Add | RealEnds) or isinstance(b, Add | RealEnds):
        return False
    if isinstance(a, Multiply):
        a, b = b, a
    if isinstance(b, Multiply) and isinstance(a, Along):
        shape = operands[b.operand]
        return not _is_real(a) and (len(shape) < -a.dim or shape[a.dim] == 1)
    if isinstance(a, Along) and isinstance(b, Along):
        # A real transform is linear only over the reals.
        both_complex = isinstance(a, Transform | Chirp) and isinstance(b, Transform | Chirp)
        return a.dim != b.dim and not (both_complex and (_is_real(a) or _is_real(b)))
    # A mask clears what an infinite factor before it spoilt, and not what one after it spoils.
    return isinstance(a, Multiply) and type(a) is type(b)


def simplified(steps: Sequence[Step], operands: Sequence[Shape]) -> tuple[list[Step], int]:
    """The chain without rolls and transforms that undo each other, and the scale that they had."""
    kept: list[Step] = []
    scale, transforms = 1, len(transforms_in(steps))
    # A pass needs a transform, and padding needs one along its own dim.
    padded = {step.dim for step in steps if isinstance(step, Resize) and step.pads}
    for step in steps:
        blockers = [at for at, other in enumerate(kept) if not _commute(other, step, operands)]
        last = kept[blockers[-1]] if blockers else None
        if isinstance(step, Roll) and isinstance(last, Roll):
            del kept[blockers[-1]]
            step = replace(step, shift=step.shift + last.shift)
        if isinstance(step, Add):
            step, scale = replace(step, weight=step.weight * scale), 1
        undoes = type(step) is Transform and transforms > 2 and [last] == step.adjoint()
        if isinstance(step, Transform) and undoes and step.dim not in padded:
            del kept[blockers[-1]]
            scale, transforms = scale * step.size, transforms - 2
        elif not isinstance(step, Roll) or step.shift % step.size:
            kept.append(step)
    return kept, scale


def with_real_transforms(steps: Sequence[Step]) -> tuple[Step, ...]:
    """Autograd's form of an inverse real transform, which pads and takes a real part, as one."""
    kept: list[Step] = []
    for step in steps:
        kept = (isinstance(step, RealPart) and _ending_real(kept)) or [*kept, step]
    return tuple(kept)


def _ending_real(steps: Sequence[Step]) -> list[Step] | None:
    """Steps for the result's real part, if these end by inverting a padded half spectrum."""
    latest: dict[int, list[int]] = {}
    for at, step in reversed(list(enumerate(steps))):
        if not isinstance(step, Along) or _is_real(step):
            break
        places = latest.setdefault(step.dim, [])
        places.append(at)
        if len(places) != 2 or not isinstance(step, Resize):
            continue
        dim, length, half = step.dim, step.stop, step.stop // 2 + 1
        if (
            steps[places[0]] == Transform(dim, length, False)
            and step.start == 0 < step.size <= half
        ):
            pad = [Resize(dim, step.size, 0, half)] * (step.size < half)
            others = [x for k, x in enumerate(steps) if k > at and k not in places]
            halving = Weigh(dim, step.size, 1, min(step.size, (length + 1) // 2), 0.5)
            return [*steps[:at], halving, *others, *pad, to_real(dim, length)]
    return None


def _needed_by(target: int, steps: Sequence[Step], operands: Sequence[Shape]) -> list[int]:
    """The places of ``steps[target]`` and of the steps that must run before it."""
    needed = [target]
    for at in reversed(range(target)):
        if any(not _commute(steps[at], steps[later], operands) for later in needed):
            needed.insert(0, at)
    return needed


def _stay_in_registers(first: Transform, between: Sequence[Step], second: Transform) -> bool:
    """Whether every element that leaves ``first`` enters ``second`` at the place where it is."""
    if (first.dim, first.length, _is_real(first)) != (second.dim, second.length, _is_real(second)):
        return False
    if _is_real(first) and first.forward == second.forward:
        return False
    # Padding is cleared only as it enters `second`, which would lose what was added to it.
    if any(isinstance(step, Add) for step in between) and any(map(_pads, between)):
        return False
    places = range(first.new_size)
    origins: list[int | None] = list(places)
    for step in between:
        if isinstance(step, Resize | Roll) and step.dim != first.dim:
            if _pads(step):
                return False
        elif isinstance(step, Roll):
            cut = -step.shift % step.size
            origins = origins[cut:] + origins[:cut]
        elif isinstance(step, Resize):
            wanted = range(step.start, step.stop)
            origins = [origins[at] if 0 <= at < step.size else None for at in wanted]
    # Every place must be reached from its own, since that decides where a factor is read.
    return len(origins) == len(places) and all(
        origin in (at, None) for at, origin in enumerate(origins)
    )


def passes(
    steps: Sequence[Step], operands: Sequence[Shape], dims: Sequence[int]
) -> list[list[Step]] | None:
    """The steps of each pass, or None if some are left over. ``dims`` has the order to prefer."""
    remaining, found = list(steps), []

    def ready() -> list[list[int]]:
        """For each transform that waits for no other, the places of the steps that it needs."""
        needs = (
            _needed_by(at, remaining, operands)
            for at, step in enumerate(remaining)
            if isinstance(step, Transform)
        )
        return [need for need in needs if len(transforms_in([remaining[at] for at in need])) == 1]

    def take(places: Sequence[int]) -> list[Step]:
        taken = [remaining[at] for at in places]
        remaining[:] = [step for at, step in enumerate(remaining) if at not in places]
        return taken

    def transform_of(need: Sequence[int]) -> Transform:
        return transforms_in([remaining[need[-1]]])[0]

    while choices := ready():
        current = take(min(choices, key=lambda need: dims.index(transform_of(need).dim)))
        while len(done := transforms_in(current)) < _MOST_TRANSFORMS_A_PASS:
            for need in ready():
                between = [remaining[at] for at in need[:-1]]
                if _stay_in_registers(done[-1], between, transform_of(need)):
                    current += take(need)
                    break
            else:
                break
        # A store can leave elements out, but not make new ones.
        waits = [isinstance(step, Transform) or _pads(step) for step in remaining]
        places = range(len(remaining))
        free = [not any(waits[k] for k in _needed_by(at, remaining, operands)) for at in places]
        found.append(current + take([at for at in places if free[at]]))
    return None if remaining else found
