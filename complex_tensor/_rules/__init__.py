"""Aten rules, a file per family. Importing this package fills the table."""

from importlib import import_module
from pkgutil import iter_modules

__all__ = [module.name for module in iter_modules(__path__)]

for _name in __all__:
    import_module(f"{__name__}.{_name}")

import_module(f"{__name__}.shortcuts").install()
