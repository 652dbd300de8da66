"""A seeded share of the comparisons. ``python -m tests.opdb`` runs them all."""

import random

import pytest
import torch

from complex_tensor._core.rule_table import implementations
from tests.opdb.entries import ALL_COLUMNS, COLUMNS, ENTRIES, NAMES
from tests.opdb.particulars import EXCEPTED_CHECKS, EXCEPTIONS
from tests.opdb.sweep import AGREES, surprises, sweep

aten = torch.ops.aten


def _columns(name):
    """Every entry in the main columns, and a share of them in the costly ones."""
    draw = random.Random(name).random()
    if draw < 0.03:
        return ALL_COLUMNS
    return [column for column in ALL_COLUMNS if column != "traced"] if draw < 0.4 else COLUMNS


@pytest.mark.parametrize("name", NAMES)
def test_agrees_with_native(name, device):
    columns = _columns(name) if name in ENTRIES else ALL_COLUMNS
    outcome = sweep(name, device, (*columns, "refusals"), samples=3, variations=1)
    if not outcome.compared:
        pytest.skip("has no sample with a complex tensor on this device")
    assert list(surprises(outcome, show=3)) == []


def test_exceptions_name_entries():
    assert {*EXCEPTIONS, *(name for name, _ in EXCEPTED_CHECKS)} <= set(ENTRIES)


def test_an_excepted_check_must_fail_as_listed_and_covers_no_other(monkeypatch):
    def run(message):
        monkeypatch.setitem(EXCEPTED_CHECKS, ("neg", "cpu"), ("", "forward", label, message))
        return sweep("neg", "cpu", ["forward"], samples=1, variations=1)

    with monkeypatch.context() as patch:
        patch.setitem(implementations, aten.neg.default, torch.clone)
        failures = sweep("neg", "cpu", ["forward"], samples=1, variations=1).failures["forward"]
        label = failures[-1].partition(": is off")[0]
        assert run("is off.*").failures["forward"] == failures[:-1] != []
        assert run("has dtype.*").failures["forward"] == failures
    assert run("is off.*").failures["forward"] == [f"{label}: {AGREES}"]


@pytest.mark.parametrize(
    ("name", "op", "fault", "column"),
    [
        ("flip", aten.flip.default, lambda right: lambda z, dims: z.clone(), "forward"),
        ("neg", aten.neg.default, lambda right: lambda z: right(z).to_planar(), "forward"),
        ("clone", aten.clone.default, lambda right: lambda z, **_: z.view(z.shape), "forward"),
        ("neg", aten.neg_.default, lambda right: lambda z: z, "in-place"),
        ("neg", aten.neg.out, lambda right: lambda z, out: out, "out="),
        ("exp", aten._conj.default, lambda right: aten.alias.default, "gradients"),
        ("trace", aten.trace.default, lambda right: torch.sum, "errors"),
    ],
)
def test_a_planted_fault_is_found(monkeypatch, name, op, fault, column):
    monkeypatch.setitem(implementations, op, fault(implementations[op]))
    assert column in sweep(name, "cpu", [column], samples=3, variations=1).failures
