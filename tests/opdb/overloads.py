"""The in-place and ``out=`` overloads that the table derives, most of which no Python API calls."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import partial

from complex_tensor import rule_table
from complex_tensor._compat.eager import OpInterceptor
from tests.opdb import checks
from tests.opdb.copies import Call, Copier

_VARIANTS = defaultdict(list)
for _rule in rule_table().values():
    _VARIANTS[_rule.derived_from].append(_rule.op)


class _Recorder(OpInterceptor):
    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        call = Call(op, args, kwargs or {})
        if op in _VARIANTS and op not in self.calls and any(x.is_complex() for x in call.tensors()):
            self.calls[op] = call.map(lambda x: Copier()(x))
        return op(*args, **(kwargs or {}))


def variant_checks(call, setting):
    """For a call of a functional overload, a check of each variant derived from it."""
    values = setting.values and "empty" not in str(call.function)
    setting = replace(setting, strides=False, values=values)
    for variant in _VARIANTS.get(call.function, ()):
        described = Call(None, (variant, *call.args), call.kwargs)
        if any(argument.is_out for argument in variant._schema.arguments):
            yield "overloads", described, partial(checks.check_out, call, setting, variant)
        else:
            in_place = replace(call, function=variant)
            yield "overloads", described, partial(checks.check_call, in_place, setting)


def overload_checks(calls, setting):
    """Variants of each overload that computes the result of a call: the last one it reaches."""
    last = {}
    for call in calls:
        copied = call.map(Copier())
        # The forward column reports a sample that native refuses.
        with _Recorder() as recorder, suppress(RuntimeError):
            copied()
        last.update(list(recorder.calls.items())[-1:])
    for recorded in last.values():
        yield from variant_checks(recorded, setting)
