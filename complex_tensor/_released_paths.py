"""The paths under which released versions exported or pickled names that have since moved."""

import sys
from importlib import import_module

from complex_tensor import _rules
from complex_tensor._core.conversions import to_native

_MOVED = {
    "compat": "_compat",
    "compat.dispatch": "_compat.dispatch",
    "compiler.lowering": "_compile.lowering",
    "kernels": "_kernels",
    "kernels.pointwise": "_kernels.pointwise",
    "rules": "_rules",
    **{f"rules.{name}": f"_rules.{name}" for name in _rules.__all__},
    "rules.linear": "_rules.mixed_products",
    "rules.operators": "_rules.plans",
    "tensor": "_core.tensor",
}

for _old, _new in _MOVED.items():
    _parent, _, _name = (_path := f"complex_tensor.{_old}").rpartition(".")
    sys.modules[_path] = import_module(f"complex_tensor.{_new}")
    setattr(import_module(_parent), _name, sys.modules[_path])

vars(sys.modules["complex_tensor.tensor"])["to_native"] = to_native
