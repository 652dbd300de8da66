"""Fill the gaps between Triton's interpreter and a card."""

import dataclasses
import functools
from collections import Counter
from types import SimpleNamespace

import numpy as np
import torch
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime import interpreter

from complex_tensor._kernels import runtime

SAME_NAME = """acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf erfc erfinv exp
exp2 expm1 floor fmod hypot lgamma log log10 log1p log2 nextafter pow rsqrt sin sinh sqrt tan
tanh trunc"""
LIBDEVICE = {name: getattr(torch, name) for name in SAME_NAME.split()} | {
    "div_rn": torch.div,
    "sqrt_rn": torch.sqrt,
    "rint": torch.round,
    "ldexp": lambda x, n: torch.from_numpy(np.ldexp(x.numpy(), n.numpy())),
    "ilogb": lambda x: torch.frexp(x).exponent - 1,
}


def stand_in(function):
    def call(*args):
        arrays = np.broadcast_arrays(*(arg.handle.data for arg in args))
        result = function(*(torch.from_numpy(array.copy()) for array in arrays)).numpy()
        dtype = tl.int32 if result.dtype == np.int32 else args[0].dtype
        is_block = any(arg.type.is_block() for arg in args)
        kind = tl.block_type(dtype, list(result.shape)) if is_block else dtype
        return tl.tensor(interpreter.TensorHandle(result, dtype), kind)

    return call


def install():
    """Returns the count of each kernel's launches, which goes on growing."""
    launches = Counter()
    runtime.interpret_on_cpu = True
    np.seterr(all="ignore")
    for name, function in LIBDEVICE.items():
        setattr(libdevice, name, stand_in(function))

    plain_cast = interpreter.InterpreterBuilder.cast_impl

    def cast(self, source, target):
        """The interpreter truncates to bfloat16, where a card rounds to nearest."""
        kinds = (source.dtype.scalar, target.scalar)
        if kinds == (tl.float32, tl.bfloat16):
            rounded = torch.from_numpy(source.data.copy()).bfloat16()
            return interpreter.TensorHandle(rounded.view(torch.uint16).numpy(), tl.bfloat16)
        if kinds == (tl.bfloat16, tl.float32):
            widened = (source.data.astype(np.uint32) << 16).view(np.float32)
            return interpreter.TensorHandle(widened, tl.float32)
        return plain_cast(self, source, target)

    interpreter.InterpreterBuilder.cast_impl = cast

    plain_dot = interpreter.InterpreterBuilder.create_dot

    def dot(self, a, b, *rest):
        """The interpreter would multiply the bits of bfloat16 as integers."""
        a, b = (cast(self, x, tl.float32) if x.dtype == tl.bfloat16 else x for x in (a, b))
        return plain_dot(self, a, b, *rest)

    interpreter.InterpreterBuilder.create_dot = dot

    plain_call = interpreter.GridExecutor.__call__

    def call(self, *args, **kwargs):
        """The interpreter ignores a parameter's ``tl.float64`` annotation."""
        launches[self.fn.__name__] += 1
        annotations = self.fn.__annotations__
        args = [
            tl.tensor(interpreter.TensorHandle(np.array([float(arg)]), tl.float64), tl.float64)
            if annotations.get(name) == "tl.float64"
            else arg
            for name, arg in zip(self.arg_names, args, strict=False)
        ]
        return plain_call(self, *args, **kwargs)

    interpreter.GridExecutor.__call__ = call

    plain_patch = interpreter._patch_lang_tensor

    def patch(tensor, scope):
        """Loop bounds are arrays of shape (1,), which NumPy no longer converts with ``int``."""
        plain_patch(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    interpreter._patch_lang_tensor = patch

    plain_binary = interpreter.InterpreterBuilder.binary_op

    def binary(self, first, second, op):
        """A comparison's result is labelled with its operands' dtype, and later cast to it."""
        result = plain_binary(self, first, second, op)
        is_bool = result.data.dtype == np.bool_
        return interpreter.TensorHandle(result.data, tl.int1) if is_bool else result

    interpreter.InterpreterBuilder.binary_op = binary
    _skip_repeated_work()
    return launches


def _reduce_by_halves(self, values):
    """As a card does. The interpreter would call the combining function once for each element."""
    values, axis = self.unravel(values, self.axis)
    arrays, dtypes = [x.handle.data for x in values], [x.dtype for x in values]
    while arrays[0].shape[axis] > 1:
        halves = zip(*(np.split(array, 2, axis) for array in arrays), strict=True)
        joined = self.combine_fn.fn(*(x for h in halves for x in map(self.to_tensor, h, dtypes)))
        arrays = [x.handle.data for x in (joined if isinstance(joined, tuple) else (joined,))]
    if not self.keep_dims:
        arrays = [array.squeeze(axis) for array in arrays]
    return list(map(self.to_tensor, arrays, dtypes))


def _skip_repeated_work():
    interpreter.ReduceOps.generic_reduce = _reduce_by_halves

    # Each integer op brings several that look for an overflow, which only debug mode reports.
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)

    # Every call of a device function would patch all of `tl` again. This process only interprets.
    patch_language = interpreter._patch_lang
    patch_once = functools.cache(
        lambda: patch_language(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    )
    interpreter._patch_lang = lambda _: patch_once() and interpreter._LangPatchScope()
