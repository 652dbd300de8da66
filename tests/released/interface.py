"""The public names of the installed package, with their parameters, as plain data."""

import inspect
from importlib import import_module

import torch

_KINDS = {"POSITIONAL_ONLY": "/", "KEYWORD_ONLY": "*,", "VAR_POSITIONAL": "*", "VAR_KEYWORD": "**"}


def resolve(path):
    """``module:name.attribute`` to the object."""
    module, _, names = path.partition(":")
    found = import_module(module)
    for name in names.split("."):
        found = getattr(found, name)
    return found


def _is_ours(x):
    return (getattr(x, "__module__", None) or "").startswith("complex_tensor")


def parameters(x):
    """``[kind, name, default]`` of each one; None if ``x`` is no function or class of ours."""
    x = x.__init__ if inspect.isclass(x) and not _is_ours(x.__new__) else x
    x = x.__new__ if inspect.isclass(x) else x
    if not callable(x) or not _is_ours(x):
        return None
    return [
        [_KINDS.get(p.kind.name, ""), p.name, None if p.default is p.empty else _shown(p.default)]
        for p in inspect.signature(x).parameters.values()
    ]


def _shown(default):
    return repr(default).partition(" at 0x")[0]


def public_names(modules):
    """Each name in an ``__all__``, and each public member that one of our classes defines."""
    for module in modules:
        for name in import_module(module).__all__:
            yield (path := f"{module}:{name}")
            if inspect.isclass(found := resolve(path)):
                members = {member for x in filter(_is_ours, found.__mro__) for member in vars(x)}
                yield from (f"{path}.{member}" for member in sorted(members) if member[0] != "_")


def custom_ops():
    names = torch._C._dispatch_get_all_op_names()
    return sorted(name for name in names if name.startswith("complex_tensor::"))
