"""Turn a formula into Triton statements, by watching the aten ops that it runs on tiny tensors.

A 16-bit value is held as the float32 that it equals, and is rounded after each op, as in torch.
"""

import functools
import math
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from complex_tensor._compat.eager import OpInterceptor
from complex_tensor._formulas.pair import Pair
from complex_tensor._kernels.pointwise import ops
from complex_tensor._kernels.pointwise.operands import Formula

TRITON_TYPES = {
    torch.bool: "tl.int1",
    torch.uint8: "tl.uint8",
    torch.int8: "tl.int8",
    torch.int16: "tl.int16",
    torch.int32: "tl.int32",
    torch.int64: "tl.int64",
    torch.float16: "tl.float16",
    torch.bfloat16: "tl.bfloat16",
    torch.float32: "tl.float32",
    torch.float64: "tl.float64",
}
HALVES = (torch.float16, torch.bfloat16)
_SAMPLE_SHAPE = (3,)


class Variable(NamedTuple):
    name: str
    dtype: torch.dtype


class Program(NamedTuple):
    """Statements that read ``x{operand}_{part}``, and each result's one or two variables."""

    statements: tuple[str, ...]
    results: tuple[tuple[Variable, ...], ...]


class Argument(NamedTuple):
    """What a formula can see of an operand."""

    is_complex: bool
    is_scalar: bool


class _UntranslatableError(Exception):
    """Stops the formula at the first op that a kernel cannot do."""


@functools.lru_cache(maxsize=1024)
def translate(
    formula: Formula, arguments: tuple[Argument, ...], dtype: torch.dtype
) -> Program | None:
    """The formula's program, or None if it does anything but pointwise ops on its arguments."""
    recorder = _Recorder()
    values = []
    for position, (is_complex, is_scalar) in enumerate(arguments):
        shape = () if is_scalar else _SAMPLE_SHAPE
        parts = [torch.ones(shape, dtype=dtype, device="cpu") for _ in range(1 + is_complex)]
        for part, tensor in enumerate(parts):
            recorder.bind(tensor, f"x{position}_{part}")
        values.append(Pair(*parts) if is_complex else parts[0])
    try:
        with recorder:
            computed = formula(*values)
        results = tuple(
            tuple(map(recorder.variable, value if isinstance(value, Pair) else (value,)))
            for value in (computed if type(computed) is tuple else (computed,))
        )
    except _UntranslatableError:
        return None
    return Program(tuple(recorder.statements), results)


def held_as(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in HALVES else dtype


def convert(expression: str, source: torch.dtype, target: torch.dtype) -> str:
    """An expression of the Triton type ``target``, rounded as torch's casts round."""
    if source == target:
        return expression
    if target == torch.bool:
        return f"({expression} != 0)"
    if torch.float32 not in (source, target) and (source in HALVES or target in HALVES):
        expression = f"{expression}.to(tl.float32)"
    return f"{expression}.to({TRITON_TYPES[target]})"


def literal(value: Any, dtype: torch.dtype) -> str:
    if not dtype.is_floating_point:
        return f"tl.full((), {int(value)}, {TRITON_TYPES[dtype]})"
    value = torch.tensor(value, dtype=torch.float64, device="cpu").to(dtype).item()
    kind = TRITON_TYPES[dtype]
    if math.isfinite(value) and repr(value) != "-0.0":
        return f"tl.full((), {value!r}, {kind})"
    float_code, int_code = ("d", "q") if dtype == torch.float64 else ("f", "i")
    (bits,) = struct.unpack(int_code, struct.pack(float_code, value))
    return f"tl.full((), {bits}, tl.int{8 * dtype.itemsize}).to({kind}, bitcast=True)"


class _Recorder(OpInterceptor):
    def __init__(self) -> None:
        super().__init__()
        self.statements: list[str] = []
        # The tensors are kept, so that no other can take their ids.
        self._names: dict[int, tuple[Tensor, str]] = {}

    def bind(self, tensor: Tensor, name: str) -> None:
        self._names[id(tensor)] = (tensor, name)

    def variable(self, tensor: Tensor) -> Variable:
        if id(tensor) not in self._names:
            raise _UntranslatableError
        return Variable(self._names[id(tensor)][1], tensor.dtype)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        if name == "lift_fresh" and args[0].dim() == 0 and args[0].dtype in TRITON_TYPES:
            self._assign(args[0], literal(args[0].item(), held_as(args[0].dtype)), exact=True)
        if func.namespace != "aten" or func._schema.is_mutable or name == "_local_scalar_dense":
            raise _UntranslatableError
        for arg in (*args, *kwargs.values()):
            if isinstance(arg, Tensor):
                self.variable(arg)
        if name not in _KNOWN:
            return self._decompose(func, args, kwargs)
        result = func(*args, **kwargs)
        results = result if isinstance(result, tuple) else (result,)
        if any(r.dtype not in TRITON_TYPES or r.shape not in ((), _SAMPLE_SHAPE) for r in results):
            raise _UntranslatableError
        if name not in ops.REWRITES or not self._rewrite(name, results, args, kwargs):
            self._emit(name, result, args, kwargs)
        return result

    def _decompose(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Below autograd, composite ops such as ``to`` and ``isfinite`` arrive whole."""
        with self:
            result = func.decompose(*args, **kwargs)
        if result is NotImplemented:
            raise _UntranslatableError
        return result

    def _rewrite(
        self, name: str, results: Sequence[Tensor], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> bool:
        dtype = results[0].dtype
        if dtype in HALVES and name == "nan_to_num":
            raise _UntranslatableError

        def promote(x: Any) -> Any:
            if not isinstance(x, Tensor) or not dtype.is_floating_point:
                return x
            return x if name == "masked_fill" and x is args[1] else x.to(dtype).to(held_as(dtype))

        with self:
            rewritten = ops.REWRITES[name](*map(promote, args), **kwargs)
        if rewritten is NotImplemented:
            return False
        values = rewritten if isinstance(rewritten, tuple) else (rewritten,)
        for result, value in zip(results, values, strict=True):
            self._assign(result, self._read(value, result.dtype), exact=True)
        return True

    def _emit(self, name: str, result: Tensor, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        dtype = result.dtype
        if name in ops.COPIES:
            self._assign(result, self._read(args[0], dtype), exact=True)
        elif name in ops.FILLS:
            self._assign(result, literal(result.flatten()[0].item(), held_as(dtype)), exact=True)
        elif name == "where" and len(args) == 3:
            x, y = (self._read(arg, dtype) for arg in args[1:])
            self._assign(result, f"tl.where({self._read(args[0], torch.bool)}, {x}, {y})", True)
        elif name == "view" and isinstance(args[1], torch.dtype):
            source = self.variable(args[0])
            bits = convert(source.name, held_as(source.dtype), source.dtype)
            bits = f"{bits}.to({TRITON_TYPES[dtype]}, bitcast=True)"
            self._assign(result, convert(bits, dtype, held_as(dtype)), exact=True)
        elif name in ops.COMPARISONS:
            common = torch.result_type(*args)
            x, y = (self._read(self._rounded(arg, common), common) for arg in args)
            self._assign(result, f"{x} {ops.COMPARISONS[name]} {y}")
        elif name in ops.SHIFTS:
            self._assign(result, self._shift(ops.SHIFTS[name], args[0], args[1], dtype))
        elif name == "ldexp":
            self._assign(result, self._ldexp(args[0], args[1], dtype))
        else:
            template = _expressions(dtype).get(name)
            options = {key: value for key, value in kwargs.items() if value is not None}
            if template is None or options not in ({}, {"alpha": 1}):
                raise _UntranslatableError
            if name == "nextafter" and dtype in HALVES:
                raise _UntranslatableError
            self._assign(result, template.format(*(self._read(arg, dtype) for arg in args)))

    def _shift(self, symbol: str, value: Any, count: Any, dtype: torch.dtype) -> str:
        """Torch defines a shift by more than the width, and Triton does not."""
        x, n, last = self._read(value, dtype), self._read(count, dtype), 8 * dtype.itemsize - 1
        beyond = f"{x} >> {last}" if symbol == ">>" and dtype.is_signed else literal(0, dtype)
        return f"tl.where(({n} >= 0) & ({n} <= {last}), {x} {symbol} ({n} & {last}), {beyond})"

    def _ldexp(self, value: Tensor, exponent: Tensor, dtype: torch.dtype) -> str:
        x = self._read(value, dtype)
        if exponent.is_floating_point():
            return f"{x} * libdevice.exp2({self._read(exponent, dtype)})"
        return f"libdevice.ldexp({x}, {self._read(exponent, torch.int32)})"

    @staticmethod
    def _rounded(arg: Any, dtype: torch.dtype) -> Any:
        if isinstance(arg, Tensor) or dtype not in HALVES:
            return arg
        return torch.tensor(arg, dtype=dtype, device="cpu").item()

    def _read(self, arg: Any, dtype: torch.dtype) -> str:
        """An expression for ``arg`` cast to ``dtype``."""
        if isinstance(arg, bool | int | float):
            return literal(arg, held_as(dtype))
        name, source = self.variable(arg)
        if source == dtype:
            return name
        return convert(convert(name, held_as(source), dtype), dtype, held_as(dtype))

    def _assign(self, result: Tensor, expression: str, exact: bool = False) -> None:
        if result.dtype in HALVES and not exact:
            expression = f"({expression}).to({TRITON_TYPES[result.dtype]}).to(tl.float32)"
        if not expression.isidentifier():
            name = f"t{len(self.statements)}"
            self.statements.append(f"{name} = {expression}")
            expression = name
        self.bind(result, expression)


def _expressions(dtype: torch.dtype) -> dict[str, str]:
    if dtype == torch.bool:
        return ops.BOOL_EXPRESSIONS
    return ops.FLOAT_EXPRESSIONS if dtype.is_floating_point else ops.INT_EXPRESSIONS


_KNOWN = {"where", "view", "ldexp"}.union(
    ops.FLOAT_EXPRESSIONS, ops.INT_EXPRESSIONS, ops.COMPARISONS, ops.SHIFTS
).union(ops.COPIES, ops.FILLS, ops.REWRITES)
