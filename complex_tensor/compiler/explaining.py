"""``explain`` and ``native_ops``: what becomes of the complex ops of a call."""

import textwrap
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from complex_tensor._compat.dispatch import tree_leaves
from complex_tensor._compat.modes import current_mode
from complex_tensor._compat.tracing import prepare_tracing, uncompiled
from complex_tensor._compile.caching import rules_version
from complex_tensor._compile.findings import EagerOps, Fate, Finding, RecordingBackend, recording
from complex_tensor._compile.lowering import NativeOp
from complex_tensor._core.tensor import ComplexTensor


def explain(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """Call ``fn(*args, **kwargs)`` once, and print how each complex op ran, with the fixes.

    A call with a ``ComplexTensor`` among its arguments or parameters, or in
    ``ComplexTensorMode``, is explained as it runs in eager mode, unless ``fn`` is compiled. Any
    other is explained as ``complex_tensor.compile`` would run it, though no code is generated.
    """
    if not callable(fn):
        raise TypeError(f"fn must be a function or a module, not {type(fn).__name__}")
    owner = getattr(fn, "__self__", fn)
    state = [*owner.parameters(), *owner.buffers()] if isinstance(owner, nn.Module) else []
    has_ours = any(isinstance(x, ComplexTensor) for x in tree_leaves((args, kwargs, state)))
    is_eager = (has_ours or current_mode() is not None) and uncompiled(fn) is fn
    call = fn if is_eager else _recorded(fn)
    with recording() as record, EagerOps():
        call(*args, **kwargs)
    print("Complex ops in eager mode:" if is_eager else "Complex ops under complex_tensor.compile:")
    lines = [line for fate in Fate for line in _section(fate, record.findings)]
    print("\n".join(lines or ["  none"]))


def _section(fate: Fate, findings: Counter[Finding]) -> list[str]:
    heading, fix = fate.value
    entries = [_entry(each, count) for each, count in findings.items() if each.fate is fate]
    if not entries:
        return []
    if not fix:
        entries = textwrap.wrap(", ".join(entries), 96)
    return [f"  {heading}:", *(f"    {each}" for each in (*entries, *[f"Fix: {fix}"] * bool(fix)))]


def _entry(finding: Finding, count: int) -> str:
    _, name, reason, place = finding
    parts = (name, f"({count})" * (count > 1), place and f"at {place}", reason and f"- {reason}")
    return " ".join(filter(None, parts))


def native_ops(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> list[NativeOp]:
    """The complex ops that ``compile`` leaves native in ``model(*args, **kwargs)``, and why.

    It makes that call once, and generates no code. Ops of the backward pass are included if the
    result requires grad. Ops that run eagerly, at a graph break, are not: ``explain`` shows those.
    """
    with recording() as record:
        _recorded(model)(*args, **kwargs)
    return record.native_ops


def _recorded(fn: Callable[..., Any]) -> Callable[..., Any]:
    compiled = torch.compile(uncompiled(fn), backend=RecordingBackend(rules_version()))
    prepare_tracing()
    return compiled
