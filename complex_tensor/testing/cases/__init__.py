"""The registry. Each module of this package lists one family's cases in its own ``CASES``."""

import pkgutil
from importlib import import_module

from complex_tensor.testing.harness import Case


def _collect() -> dict[str, Case]:
    found: dict[str, Case] = {}
    for family in pkgutil.iter_modules(__path__, f"{__name__}."):
        for case in import_module(family.name).CASES:
            if found.setdefault(case.name, case) is not case:
                raise ValueError(f"{family.name} has a second case named {case.name}")
    return found


#: By name. A function with several cases has them under ``function.variant``.
CASES = _collect()
