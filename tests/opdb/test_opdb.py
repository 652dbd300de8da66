"""A share of the comparisons. ``python -m tests.opdb`` runs them all."""

import pytest
import torch

from complex_tensor._core.rule_table import implementations
from tests.opdb import checks
from tests.opdb.direct import direct_calls
from tests.opdb.entries import ALL_COLUMNS, COLUMNS, ENTRIES, NAMES, takes_complex
from tests.opdb.particulars import EXCEPTED_CHECKS, EXCEPTIONS
from tests.opdb.rotation import share_of
from tests.opdb.sweep import AGREES, surprises, sweep

aten = torch.ops.aten
_COMPLEX = [name for name, entry in ENTRIES.items() if takes_complex(entry, "cpu")]
_TRACED, _FURTHER = share_of(_COMPLEX, 0.03), share_of(ENTRIES, 0.4)


def _columns(name):
    """Every entry in the main columns, and a share of them in the costly ones."""
    if name in _TRACED or name not in ENTRIES:
        return ALL_COLUMNS
    return [column for column in ALL_COLUMNS if column != "traced"] if name in _FURTHER else COLUMNS


@pytest.mark.parametrize("name", NAMES)
def test_agrees_with_native(name, device):
    outcome = sweep(name, device, (*_columns(name), "refusals"), samples=3, variations=1)
    assert list(surprises(outcome, show=3)) == []
    if not outcome.compared:
        entry = ENTRIES.get(name)
        assert not (takes_complex(entry, device) if entry else direct_calls(device)[name])
        pytest.skip("native takes no complex tensor here, and no sample can be made complex")


def test_a_plain_entry_has_its_values_compared_in_every_column():
    outcome = sweep("exp", "cpu", ALL_COLUMNS, samples=1, variations=1)
    assert outcome.answered == set(ALL_COLUMNS) - {"errors", "refusals", "direct"}
    assert outcome.failures == {}


def test_a_fault_of_the_checks_is_no_refusal(monkeypatch):
    monkeypatch.setattr(checks, "_seeded_like", lambda tensors: tensors.no_such_attribute)
    outcome = sweep("exp", "cpu", ["gradients"], samples=1, variations=1)
    assert "AttributeError" in outcome.failures["gradients"][0]


def test_an_entry_that_native_always_refuses_does_not_pass(monkeypatch):
    monkeypatch.setattr(ENTRIES["exp"], "op", torch.floor)
    outcome = sweep("exp", "cpu", ["forward", "gradients"], samples=1, variations=1)
    assert sum("native refuses every sample" in line for line in surprises(outcome, 1)) == 2


def test_the_shares_come_round_to_every_entry():
    turns = [share_of(_COMPLEX, 0.03, turn) for turn in range(100, 135)]
    assert set().union(*turns) == set(_COMPLEX)
    assert not set(turns[0]) & set(turns[1])


def test_exceptions_name_entries():
    assert {*EXCEPTIONS, *(name for name, _ in EXCEPTED_CHECKS)} <= set(NAMES)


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
