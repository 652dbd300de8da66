"""What Dynamo sees of a ComplexTensor: ``z.re``, ``z.im``, assignments to them, and views."""

from collections.abc import Callable
from dataclasses import replace
from functools import partialmethod
from typing import Any

import torch

from complex_tensor._compat.inductor import BACKEND_NAME
from complex_tensor._compat.patching import TRACING
from complex_tensor._core.tensor import ComplexTensor

_PARTS = {"real": torch.real, "imag": torch.imag, "re": torch.real, "im": torch.imag}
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


def _is_ours_to_trace(target: Any, name: str, tracer: Any) -> bool:
    if isinstance(target, ComplexTensor):
        return name in _PARTS
    # Torch cannot trace a part of a conjugated native input that was written to.
    native = isinstance(target, torch.Tensor) and target.is_complex() and not target.is_conj()
    backend = getattr(tracer.output.compiler_fn, "_compiler_name", None)
    return native and backend == BACKEND_NAME and name in ("real", "imag")


@TRACING.patch(
    "torch._dynamo.variables.builtin.BuiltinVariable.call_function",
    test=_TESTS + "test_assignments_to_parts_land_in_order",
)
def _trace_setters() -> None:
    """At `z.imag = x` Dynamo would break the graph, or put the write off until after it."""
    from torch._dynamo.variables import builtin

    owner: Any = getattr(builtin, "SetAttrBuiltinVariable", builtin.BuiltinVariable)
    plain_call = owner.call_function

    def call_function(variable: Any, tracer: Any, args: Any, kwargs: Any) -> Any:
        is_setattr = variable.as_python_constant() is setattr and len(args) == 3
        if is_setattr and args[1].is_python_constant():
            target, name, value = args[0], args[1].as_python_constant(), args[2]
            if _is_ours_to_trace(_example(target), name, tracer):
                write = "copy_" if value.is_tensor() else "fill_"
                part = _trace_call(tracer, _PARTS[name], target)
                return part.call_method(tracer, write, [value], {})
        return plain_call(variable, tracer, args, kwargs)

    owner.call_function = call_function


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
