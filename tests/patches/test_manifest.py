import json
import subprocess
import sys

import pytest
import torch

from complex_tensor import ComplexTensor
from complex_tensor._compat import patching
from complex_tensor._compat.dispatch import INTERCEPTORS
from tests.helpers import assert_matches, ours, randn
from tests.patches.page import PAGE, ROOT, current_page


def output_of(*arguments):
    run = subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return run.stdout


def test_the_page_lists_the_manifest():
    assert PAGE.read_text("utf-8") == current_page(), "run python -m tests.patches.page"


@pytest.mark.parametrize("patch", patching.MANIFEST, ids=lambda patch: patch.target)
def test_an_entry_has_a_reason_and_a_test(patch):
    path, name = patch.test.split("::")
    assert patch.reason and f"def {name}(" in (ROOT / path).read_text("utf-8")


def test_a_patch_waits_for_its_feature_and_its_versions(monkeypatch):
    monkeypatch.setattr(patching, "MANIFEST", [])
    feature, applied = patching.Feature("testing"), []
    feature.patch("always", test="")(lambda: applied.append("always"))
    feature.patch("old", test="", before=(2, 0))(lambda: applied.append("old"))
    feature.patch("new", test="", since=(99, 0))(lambda: applied.append("new"))
    assert (applied, len(patching.MANIFEST)) == ([], 3)
    feature.require()
    feature.require()
    assert applied == ["always"]


def test_a_patch_that_fails_makes_every_use_raise():
    feature = patching.Feature("testing")
    feature.defer(lambda: torch.no_such_name, "torch.no_such_name")
    for _ in range(2):
        with pytest.raises(RuntimeError, match=r"testing needs a change to torch\.no_such_name"):
            feature.require()


def test_a_taken_dispatch_key_is_refused_every_time():
    program = """
import torch, complex_tensor
library = torch.library.Library("_", "IMPL")
library.fallback(torch.library.fallthrough_kernel, "DeferredInit")
for _ in range(2):
    try:
        complex_tensor.ComplexTensor(torch.ones(1), torch.ones(1))
    except RuntimeError as error:
        print(error)
"""
    assert output_of("-c", program).count("such as torchdistx, has taken that key") == 2


def test_a_real_program_is_the_same_with_the_import_and_computes_the_same_after_a_use():
    reports = output_of("-m", "tests.patches.real_program").splitlines()
    alone, imported, used = map(json.loads, reports)
    assert imported == alone
    assert used.pop("torch_itself")["kernels"] != alone.pop("torch_itself")["kernels"]
    assert used == alone


def test_opt_einsum_contracts_with_torch(layout):
    opt_einsum = pytest.importorskip("opt_einsum")
    a, b = randn(2, 3, requires_grad=True), randn(3, 2)
    product = opt_einsum.contract("ij,jk->ik", ours(a, layout), ours(b, layout))
    assert isinstance(product, ComplexTensor) and product.requires_grad
    assert_matches(product, a @ b)


def test_our_own_claim_of_the_key_is_no_obstacle_to_a_second_try():
    ComplexTensor(torch.ones(1), torch.ones(1))
    assert INTERCEPTORS.claim_key()
