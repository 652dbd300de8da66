"""Support for ``torch.compile`` and ``torch.export``."""

from complex_tensor._compile.lowering import NativeOp
from complex_tensor.compiler.backend import compile
from complex_tensor.compiler.explaining import explain, native_ops
from complex_tensor.compiler.exporting import export

__all__ = ["NativeOp", "compile", "explain", "export", "native_ops"]
