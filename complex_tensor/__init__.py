"""Complex tensors with native behaviour, at the speed of real kernels."""

from complex_tensor import (
    _distributed,  # noqa: F401
    _patches,  # noqa: F401
    _released_paths,  # noqa: F401
    compiler,
    diffusion,
    fft,
    nn,
)
from complex_tensor._adoption.convert import convert
from complex_tensor._adoption.mode import ComplexTensorMode
from complex_tensor._core.conversions import to_native
from complex_tensor._core.rule_table import rule_table
from complex_tensor._core.saving import from_saved
from complex_tensor._core.tensor import ComplexTensor
from complex_tensor._recurrence import linear_recurrence
from complex_tensor._rules.borrowed import set_real_kernels
from complex_tensor._rules.fallback import FallbackWarning, set_strict
from complex_tensor._rules.pointwise import register_pointwise
from complex_tensor._rules.products import register_binary_nonlinear
from complex_tensor._rules.register import register_complex
from complex_tensor._rules.routes import route
from complex_tensor._rules.simple import register_simple
from complex_tensor.compiler import compile, explain

__all__ = [
    "ComplexTensor",
    "ComplexTensorMode",
    "FallbackWarning",
    "compile",
    "compiler",
    "convert",
    "diffusion",
    "explain",
    "fft",
    "from_saved",
    "linear_recurrence",
    "nn",
    "register_binary_nonlinear",
    "register_complex",
    "register_pointwise",
    "register_simple",
    "route",
    "rule_table",
    "set_real_kernels",
    "set_strict",
    "to_native",
]
