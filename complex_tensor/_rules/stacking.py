"""Two ways to run a linear op: once on both parts stacked, or once on each."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from complex_tensor._compat.dispatch import OpOverload, schema_of, tensors_in, tree_map
from complex_tensor._compat.wrapper import shares_storage
from complex_tensor._core.operands import (
    is_complex,
    parts_of,
    raise_native_error,
    requested_part_dtype,
    result_is_planar,
    stacked,
    wrap_dim,
    wrap_stacked,
)
from complex_tensor._core.rule_table import Implementation
from complex_tensor._core.tensor import is_planar, join_values, part_dtype_of, split
from complex_tensor._parts.dtypes import promote
from complex_tensor._rules.register import Function, register
from complex_tensor._rules.variants import in_place_overloads
from complex_tensor._rules.writes import real_values

_VALUE_TENSORS = ("src", "source", "values")
_VALUE_NUMBERS = ("value", "fill")


def each_part(op: OpOverload, dtype_of_first: bool = False, indexes: bool = True) -> Implementation:
    """The rule that calls ``op`` on the real parts, then on the imaginary ones.

    If it ``indexes``, its integer and bool tensors are not values, and go to both calls.
    """

    def simple(*args: Any, **kwargs: Any) -> Any:
        tensors = tensors_in(args, kwargs)
        first = next(filter(is_complex, tensors))
        deciding = [first] if dtype_of_first else tensors
        dtype = promote(map(part_dtype_of, deciding))
        if kwargs.get("dtype") is not None:
            requested = requested_part_dtype(kwargs["dtype"], first)
            if requested is None:
                args = tree_map(
                    lambda x: real_values(x, kwargs["dtype"]) if is_complex(x) else x, args
                )
                return op(*args, **kwargs)
            kwargs["dtype"] = requested
        values = (x for x in tensors if x.is_complex() or x.is_floating_point() or not indexes)
        parts = {id(x): parts_of(x, dtype) for x in values}

        def part(value: Any, index: int) -> Any:
            if id(value) in parts:
                return parts[id(value)][index]
            return (value.real, value.imag)[index] if isinstance(value, complex) else value

        def run(index: int) -> Any:
            part_args, part_kwargs = tree_map(lambda x: part(x, index), (args, kwargs))
            return op(*part_args, **part_kwargs)

        planar = result_is_planar(deciding)
        return tree_map(lambda re, im: join_values(re, im, planar), run(0), run(1))

    return simple


class Stack(NamedTuple):
    """Arguments for one real op on both parts. The part dim is first if planar, and else last."""

    z: Tensor
    planar: bool
    writing: bool = False

    def parts(self) -> Tensor:
        return stacked(parts_of(self.z), self.planar)

    def source(self, x: Tensor) -> Tensor:
        """The parts of another operand, in the dtype of ``z`` and safe from writes to it."""
        parts = parts_of(x, part_dtype_of(self.z))
        if self.writing and shares_storage(parts, split(self.z).parts):
            parts = parts.clone()
        return stacked(parts, self.planar)

    def dim(self, dim: int, ndim: int | None = None) -> int:
        return wrap_dim(dim, self.z.dim() if ndim is None else ndim) + self.planar

    def shape(self, shape: Sequence[int], part: int = 2) -> list[int]:
        return [part, *shape] if self.planar else [*shape, part]

    def repeated(self, index: Tensor) -> Tensor:
        """An elementwise index, repeated for both parts."""
        return index.unsqueeze(0 if self.planar else -1).expand(self.shape(index.shape))


def _per_part(op: OpOverload) -> Implementation:
    """``each_part`` in the dtype of ``self``, where a real fill value has no imaginary part."""
    names = [argument.name for argument in schema_of(op).arguments]
    on_each = each_part(op, dtype_of_first=True)

    def per_part(*args: Any, **kwargs: Any) -> Any:
        values = (
            complex(x) if name in _VALUE_NUMBERS and isinstance(x, (int, float)) else x
            for name, x in zip(names, args, strict=False)
        )
        return on_each(*values, **kwargs)

    return per_part


def _dtype_check(op: OpOverload) -> Callable[[Sequence[Any]], None]:
    arguments = schema_of(op).arguments
    checked = [(at, arg.name) for at, arg in enumerate(arguments) if arg.name in _VALUE_TENSORS]
    name = schema_of(op).name.split("::")[1]

    def check(args: Sequence[Any]) -> None:
        for position, source in checked:
            if args[position].dtype != args[0].dtype:
                raise RuntimeError(
                    f"{name}(): Expected self.dtype to be equal to {source}.dtype, "
                    f"but got {args[0].dtype} and {args[position].dtype}"
                )

    return check


def register_stacked(
    op: OpOverload, run: Implementation | None = None, prepare: Implementation | None = None
) -> None:
    """Register a linear op of ``self``, with the values of its other arguments in that dtype.

    ``run(real_op, stack, *other_args)`` calls the real op once for both parts. It returns None for
    arguments that it does not take, such as tensors without dims. Those, and all arguments if there
    is no ``run``, go to the op once for each part, which also gives native's errors.
    ``prepare`` may first rewrite the arguments, to a pair of positional and keyword ones.
    """
    per_part, check_dtypes = _per_part(op), _dtype_check(op)

    def attempt(real_op: OpOverload, stack: Stack, args: Any, kwargs: Any) -> Any:
        if run is None or not stack.z.dim():
            return None
        try:
            return run(real_op, stack, *args[1:], **kwargs)
        except (RuntimeError, IndexError) as error:
            raise_native_error(error, lambda: per_part(*args, **kwargs))

    def functional(*args: Any, **kwargs: Any) -> Tensor:
        if prepare is not None:
            args, kwargs = prepare(*args, **kwargs)
        check_dtypes(args)
        z = args[0]
        if not z.is_complex():
            return op(*(x.item() if is_complex(x) else x for x in args), **kwargs)
        result = attempt(op, Stack(z, is_planar(z)), args, kwargs)
        if result is None:
            return per_part(*args, **kwargs)
        return result if result.is_complex() else wrap_stacked(result, is_planar(z))

    def direct(in_place: OpOverload, target: Tensor, *args: Any, **kwargs: Any) -> bool:
        if target is not args[0] or not target.is_complex() or target.is_conj() or target.is_neg():
            return False
        if type(split(target).parts) is not Tensor:  # a traced write has to be one `copy_`
            return False
        if prepare is not None:
            args, kwargs = prepare(*args, **kwargs)
        check_dtypes(args)
        return attempt(in_place, Stack(target, is_planar(target), True), args, kwargs) is not None

    variants = in_place_overloads(op)
    register(op, "simple", functional, partial(direct, variants[0]) if variants else None)


def stacked_rule(*ops: OpOverload) -> Callable[[Function], Function]:
    """``register_stacked`` as a decorator."""

    def decorate(run: Function) -> Function:
        for op in ops:
            register_stacked(op, run)
        return run

    return decorate


def number_parts(value: Any, like: Tensor) -> Tensor:
    """A number, or a tensor without dims, as parts of the dtype and device of ``like``."""
    dtype = part_dtype_of(like)
    if isinstance(value, Tensor):
        return parts_of(value, dtype).to(like.device)
    re, im = (value.real, value.imag) if isinstance(value, complex) else (value, 0)
    return torch.stack([torch.full((), x, dtype=dtype, device=like.device) for x in (re, im)])
