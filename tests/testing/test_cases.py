"""The registry is complete, and every case passes."""

import ast
import dataclasses
import inspect

import pytest
import torch

from complex_tensor import diffusion
from complex_tensor.testing import CASES, harness, oracles, run_case


@pytest.mark.parametrize(
    ("name", "kind"), [(name, kind) for name, case in CASES.items() for kind in case.kinds]
)
def test_case(name, kind, device):
    assert run_case(CASES[name], kind, device).failures == []


def test_every_public_function_has_a_case():
    public = {name for name, _ in inspect.getmembers(diffusion, inspect.isfunction)}
    assert public >= {name for name in diffusion.__all__ if name.islower()}
    assert {name for name in public if name[0] != "_"} <= {name.partition(".")[0] for name in CASES}


@pytest.mark.parametrize("oracle", [None, diffusion.modulate])
def test_a_case_needs_an_oracle_of_its_own(oracle):
    with pytest.raises(ValueError, match="oracle of modulate"):
        dataclasses.replace(CASES["modulate"], oracle=oracle)


def test_the_oracles_import_nothing_of_ours():
    nodes = ast.walk(ast.parse(inspect.getsource(oracles)))
    imports = [ast.unparse(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    assert imports
    assert not any("complex_tensor" in line or "from ." in line for line in imports)


def test_a_fault_at_one_precision_is_found():
    def add(x, y):
        return x + y * (1.1 if x.dtype == torch.float16 else 1)

    failures = run_case(dataclasses.replace(CASES["add"], function=add), "real").failures
    assert failures
    assert all(failure.startswith("add [real, float16]") for failure in failures)


def test_a_fused_case_fails_if_its_kernel_does_not_run(monkeypatch):
    monkeypatch.setattr(harness, "runs_triton", lambda device: True)
    failures = run_case(dataclasses.replace(CASES["cast"], fused=True), "real").failures
    assert len(failures) == 3
    assert all("ran torch, and not the fused kernel" in failure for failure in failures)
