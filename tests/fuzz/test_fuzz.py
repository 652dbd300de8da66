"""The quick share of the fuzzer, and checks that it can find a fault."""

from dataclasses import replace

import pytest

import complex_tensor
from tests.fuzz import compare
from tests.fuzz.compare import Setting, verdict
from tests.fuzz.programs import draw


@pytest.mark.parametrize(("way", "count"), [("eager", 120), ("mode", 60), ("compiled", 4)])
def test_random_programs_match_native(way, count, device):
    setting = Setting(way, device, backend="aot_eager")
    count = count if device == "cpu" else max(count // 8, 2)  # each new kernel takes a second
    verdicts = [verdict(seed, setting) for seed in range(count)]
    assert not "\n\n".join(report for kind, report in verdicts if kind == "mismatch")
    assert sum(kind == "same" for kind, _ in verdicts) > len(verdicts) / 2


def test_random_programs_match_native_on_the_cpus_fast_path():
    with complex_tensor.set_real_kernels(False):
        verdicts = [verdict(seed, Setting()) for seed in range(120, 200)]
    assert not "\n\n".join(report for kind, report in verdicts if kind != "same")


def test_a_seed_gives_one_program():
    assert draw(5) == draw(5) != draw(6)


@pytest.mark.parametrize(
    ("statement", "complaint"),
    [
        ("v1 = z.conj() if hasattr(z, 'is_planar') else z", "v1 is off"),
        ("v1 = z.detach() + 0 * z if hasattr(z, 'is_planar') else z + 0", "gradient of z is off"),
        ("v1 = z.real if hasattr(z, 'is_planar') else z.real + 0j", "v1 is (torch.float"),
        ("v1 = z / 0 if hasattr(z, 'is_planar') else z", "v1 is off"),
    ],
)
def test_a_planted_fault_is_found_and_isolated(statement, complaint):
    statements = ("v0 = w.exp()", statement, "x.add_(1)")
    program = replace(draw(0), statements=statements, differentiated=("z",))
    assert complaint in compare.mismatch(program, Setting())
    assert compare.shrunk(program, Setting()).statements == (statement,)
