"""Running the comparisons of one entry."""

import re
import time
import traceback
import warnings
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch

from complex_tensor import rule_table, set_strict
from complex_tensor._core.rule_table import forget_plans, implementations
from tests.opdb.checks import NativeRefuses, NotApplicable, Setting
from tests.opdb.compare import Disagreement
from tests.opdb.entries import checks_of
from tests.opdb.particulars import EXCEPTED_CHECKS, EXTENSION_OUTCOME, expected_failures

AGREES = "agrees, but is listed as an exception"
# An entry's samples are valid calls, so here native must give values for at least one.
_NEVER_ALL_REFUSED = ("forward", "gradients", "float16", "bfloat16", "mode")


@dataclass
class Outcome:
    name: str
    compared: dict = field(default_factory=dict)
    """By column, how many comparisons ran."""
    refused: dict = field(default_factory=dict)
    """By column, native's error for each check that it gave no values for."""
    answered: set = field(default_factory=set)
    """The columns in which native gave values."""
    failures: dict = field(default_factory=dict)
    """By column, a description of each one that failed."""
    excepted: set = field(default_factory=set)
    """The columns in which a comparison of ``EXCEPTED_CHECKS`` failed as listed."""
    exercised: set = field(default_factory=set)
    seconds: float = 0.0


@contextmanager
def _noting_rules(exercised):
    def noting(op, implementation):
        def run(*args, **kwargs):
            exercised.add(name)
            return implementation(*args, **kwargs)

        name = str(op)
        return run

    originals = {op: implementations[op] for op in rule_table()}
    implementations.update({op: noting(op, each) for op, each in originals.items()})
    forget_plans()
    try:
        yield
    finally:
        implementations.update(originals)
        forget_plans()


def _label(call, check):
    setting = next(x for x in check.args if isinstance(x, Setting))
    forms = [form for form in ("conjugated", "only_first", "inference") if getattr(setting, form)]
    orders = [f"order {x}" for x in check.args if type(x) is int]
    return " ".join([check.func.__name__, *forms, *orders, str(call)])


def _describe(error):
    if isinstance(error, Disagreement):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    last = [frame for frame in frames if "/complex_tensor/" in frame.filename][-1:] or frames
    return f"{error!r:.250} at {last[-1].filename.split('/')[-1]}:{last[-1].lineno}"


def sweep(name, device, columns, **choice):
    outcome, start = Outcome(name), time.process_time()
    listed = EXCEPTED_CHECKS.get((name, torch.device(device).type))
    # By default cuDNN rounds float32 operands to TF32, for native tensors too.
    exact = torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
    with set_strict(), exact, warnings.catch_warnings(), _noting_rules(outcome.exercised):
        warnings.simplefilter("ignore")
        for column, call, check in checks_of(name, device, **choice):
            if column not in columns:
                continue
            refusal = failure = None
            try:
                refusal = check()
            except NotApplicable:
                continue
            except NativeRefuses as error:
                outcome.refused.setdefault(column, []).append(f"{error.__cause__!r:.250}")
                continue
            except Exception as error:
                failure = _describe(error)
            if refusal is None:
                outcome.answered.add(column)
            else:
                outcome.refused.setdefault(column, []).append(f"{refusal!r:.250}")
            if listed and (column, _label(call, check)) == listed[1:3]:
                if failure is None:
                    failure = AGREES
                elif re.fullmatch(listed[3], failure):
                    outcome.excepted.add(column)
                    failure = None
            if failure is not None:
                outcome.failures.setdefault(column, []).append(f"{_label(call, check)}: {failure}")
            outcome.compared[column] = outcome.compared.get(column, 0) + 1
    outcome.seconds = time.process_time() - start
    return outcome


def surprises(outcome, show):
    """Unlisted failures, listed ones that did not occur, and columns that compared no value."""
    expected = expected_failures(outcome.name)
    for column, errors in outcome.refused.items():
        if column in _NEVER_ALL_REFUSED and column not in outcome.answered:
            yield f"{outcome.name} [{column}] native refuses every sample: {errors[0]}"
    for column in outcome.compared:
        failures = outcome.failures.get(column, [])
        if column in expected and not failures:
            yield f"{outcome.name} [{column}] {AGREES}"
        if column in expected:
            allowed = EXTENSION_OUTCOME if column == "refusals" else ""
            failures = [text for text in failures if not re.search(allowed, text)]
        for failure in failures[:show]:
            yield f"{outcome.name} [{column} {len(failures)}/{outcome.compared[column]}] {failure}"
