"""What Dynamo sees of a ComplexTensor: ``z.re``, ``z.im``, assignments to them, and views."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partialmethod
from importlib import import_module
from typing import Any

import torch

from complex_tensor._adoption.signals import FFTS, NARROW_DTYPES, signal_of, transform_widened
from complex_tensor._compat.imports import when_imported
from complex_tensor._compat.inductor import BACKEND_NAME
from complex_tensor._compat.patching import TENSORS, TRACING
from complex_tensor._compat.wrapper import shares_storage
from complex_tensor._core.tensor import ComplexTensor, parts_or_self

_PARTS = {"real": torch.real, "imag": torch.imag, "re": torch.real, "im": torch.imag}
_BUILTINS = "torch._dynamo.variables.builtin"
_TESTS = "tests/compiler/test_subclass.py::"


def _example(variable: Any) -> Any:
    return variable.as_proxy().node.meta.get("example_value") if variable.is_tensor() else None


def _trace_call(tracer: Any, function: Callable[..., Any], variable: Any) -> Any:
    from torch._dynamo.variables.builder import wrap_fx_proxy

    proxy = tracer.output.create_proxy("call_function", function, (variable.as_proxy(),), {})
    return wrap_fx_proxy(tracer, proxy)


@TRACING.patch(
    "torch._dynamo.variables.TensorVariable",
    test=_TESTS + "test_methods_on_inputs_and_intermediates",
)
def _trace_getters() -> None:
    """Dynamo would take `z.re` and `z.im` for constants or new inputs."""
    from torch._dynamo.variables import TensorVariable

    def getter(variable: Any, tracer: Any, *, name: str) -> Any:
        is_ours = isinstance(_example(variable), ComplexTensor)
        return _trace_call(tracer, _PARTS[name], variable) if is_ours else None

    for name in ("re", "im"):
        setattr(TensorVariable, f"method_attr_{name}", partialmethod(getter, name=name))


def _is_our_backend(tracer: Any) -> bool:
    return getattr(tracer.output.compiler_fn, "_compiler_name", None) == BACKEND_NAME


def _is_ours_to_trace(target: Any, name: str, tracer: Any) -> bool:
    if isinstance(target, ComplexTensor):
        return name in _PARTS or name == "data"
    # Torch cannot trace a part of a conjugated native input that was written to.
    native = isinstance(target, torch.Tensor) and target.is_complex() and not target.is_conj()
    return native and _is_our_backend(tracer) and name in ("real", "imag", "data")


def _set_data(target: Any, value: Any) -> Any:
    """``z.data -= w`` assigns the memory that ``z`` has already. Any other needs eager mode."""
    from torch._dynamo.exc import unimplemented
    from torch._dynamo.variables import ConstantVariable

    def place(z: Any) -> Any:
        x = parts_or_self(z)
        return z.is_conj(), x.dtype, x.shape, x.stride(), x.storage_offset()

    is_same = type(value) is type(target) and place(value) == place(target)
    if not (is_same and shares_storage(parts_or_self(target), parts_or_self(value))):
        unimplemented(
            gb_type="Assignment to .data of a complex tensor",
            context="z.data = value",
            explanation="A graph cannot give a complex input other memory.",
            hints=["Write z.data.copy_(value), or assign outside the compiled function."],
        )
    return ConstantVariable.create(None)


@cache
def _wrap_setattr(builtin: Any) -> None:
    owner: Any = getattr(builtin, "SetAttrBuiltinVariable", builtin.BuiltinVariable)
    plain_call = owner.call_function

    def call_function(variable: Any, tracer: Any, args: Any, kwargs: Any) -> Any:
        is_setattr = variable.as_python_constant() is setattr and len(args) == 3
        if is_setattr and args[1].is_python_constant():
            target, name, value = args[0], args[1].as_python_constant(), args[2]
            if _is_ours_to_trace(_example(target), name, tracer):
                if name == "data":
                    return _set_data(_example(target), _example(value))
                write = "copy_" if value.is_tensor() else "fill_"
                part = _trace_call(tracer, _PARTS[name], target)
                return part.call_method(tracer, write, [value], {})
        return plain_call(variable, tracer, args, kwargs)

    owner.call_function = call_function


@TENSORS.patch(
    f"{_BUILTINS}.BuiltinVariable.call_function",
    test=_TESTS + "test_an_assignment_may_be_the_first_thing_compiled",
)
def _trace_setters() -> None:
    """At `z.imag = x` Dynamo would break the graph, or put the write off until after it. It would
    lose `z.data = w`, or fail on it. Either may come before it has looked at any ComplexTensor."""
    when_imported(_BUILTINS, _wrap_setattr)


# `complex_tensor.compile` needs it for native tensors too.
TRACING.defer(lambda: _wrap_setattr(import_module(_BUILTINS)))


@TRACING.patch(
    "torch._subclasses.meta_utils.MetaTensorDescriber.describe_tensor",
    test=_TESTS + "test_views_as_inputs_of_dynamic_shape",
)
def _hide_bases() -> None:
    """Torch would take an input that is a view anew from its base, and for dynamic shapes then
    fails to write its guards. The storage of the parts still says which memory it shares."""
    from torch._subclasses.meta_utils import MetaTensorDescriber

    plain = MetaTensorDescriber.describe_tensor

    def without_base(description: Any) -> Any:
        return replace(description, is_view=False, base=None, creation_meta=None)

    def describe(self: Any, t: torch.Tensor, **options: Any) -> Any:
        description = plain(self, t, **options)
        if type(t) is not ComplexTensor or not description.is_view:
            return description
        attrs = {name: without_base(x) for name, x in (description.attrs or {}).items()}
        return replace(without_base(description), attrs=attrs)

    MetaTensorDescriber.describe_tensor = describe  # type: ignore[method-assign]


_TRANSFORMS = [*FFTS, torch.stft]


def _transform(position: int, /, *args: Any, **kwargs: Any) -> torch.Tensor:
    """What torch takes, as under the CPU's autocast, keeps the result that it has in eager mode."""
    try:
        return _TRANSFORMS[position](*args, **kwargs)
    except RuntimeError:
        return transform_widened(_TRANSFORMS[position], *args, **kwargs)


@TRACING.patch(
    "torch._dynamo.variables.TorchInGraphFunctionVariable.call_function",
    test="tests/compiler/test_behaviour.py::test_a_real_signal_in_16_bits_is_transformed",
)
def _trace_narrow_signals() -> None:
    """Torch's FFTs refuse most real signals in 16 bits, as autocast makes them, before
    `complex_tensor.compile` gets the graph. Other backends are not affected."""
    from torch._dynamo.variables import ConstantVariable, TorchInGraphFunctionVariable

    plain = TorchInGraphFunctionVariable.call_function

    def call_function(variable: Any, tracer: Any, args: Any, kwargs: Any) -> Any:
        position = next((i for i, each in enumerate(_TRANSFORMS) if each is variable.value), None)
        signal = None if position is None else signal_of(args, kwargs)
        dtype = None if signal is None else getattr(_example(signal), "dtype", None)
        if dtype in NARROW_DTYPES and _is_our_backend(tracer) and "out" not in kwargs:
            variable = TorchInGraphFunctionVariable(_transform)
            args = [ConstantVariable.create(position), *args]
        return plain(variable, tracer, args, kwargs)

    TorchInGraphFunctionVariable.call_function = call_function  # type: ignore[method-assign, assignment]
