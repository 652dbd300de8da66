"""Support for ``torch.compile`` and ``torch.export``."""

# Importing these sets their hooks.
from complex_tensor.compiler import boundary, fusion, outputs, tangents  # noqa: F401
from complex_tensor.compiler.backend import compile, native_ops
from complex_tensor.compiler.exporting import export
from complex_tensor.compiler.lowering import NativeOp

__all__ = ["NativeOp", "compile", "export", "native_ops"]
