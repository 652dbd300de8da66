"""The paths under which released versions exported or pickled names that have since moved."""

import sys
from importlib import import_module

_MOVED = {
    "compat": "_compat",
    "compat.dispatch": "_compat.dispatch",
    "compiler.lowering": "_compile.lowering",
    "kernels": "_kernels",
    "kernels.pointwise": "_kernels.pointwise",
    "rules": "_rules",
    "tensor": "_core.tensor",
}

for _old, _new in _MOVED.items():
    sys.modules[f"complex_tensor.{_old}"] = import_module(f"complex_tensor.{_new}")
