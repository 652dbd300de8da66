"""Every change that this package makes to torch. Importing this fills the manifest, and no more.

Each entry is a function under ``@FEATURE.patch(target, test=...)``, whose docstring is its reason.
It runs when a program first uses that feature. docs/patches.md is made from the entries.
"""

from importlib import import_module
from pkgutil import iter_modules

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
