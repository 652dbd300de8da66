"""A machine that cannot build kernels says so once, with the fix, and still computes."""

import os
import subprocess
import sys
import sysconfig
import warnings
from pathlib import Path
from unittest import mock

import pytest
import torch

from complex_tensor._kernels import runtime, toolchain

triton = pytest.importorskip("triton")
CUDA = torch.device("cuda", 0)


@pytest.fixture
def driver(monkeypatch, tmp_path):
    """A machine with a card that has not been asked yet."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: (9, 0))
    monkeypatch.setattr(triton.runtime.driver, "_active", driver := mock.Mock())
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    for remembered in (answers := (runtime._builds_for, toolchain.is_ready)):
        remembered.cache_clear()
    yield driver
    for remembered in answers:
        remembered.cache_clear()


def warnings_when_refused():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert not any(runtime.runs_triton(torch.device("cuda", index)) for index in (0, 0, 1))
    return [str(warning.message) for warning in caught]


@pytest.mark.filterwarnings("error")
def test_a_complete_machine_runs_kernels(driver, tmp_path):
    assert runtime.runs_triton(CUDA)
    assert list((tmp_path / "cache").iterdir()) == []


@pytest.mark.parametrize("variable", ["PATH", "CC"])
def test_no_compiler(driver, monkeypatch, tmp_path, variable):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv(variable, str(tmp_path / "nothing"))
    (message,) = warnings_when_refused()
    assert "needs a C compiler" in message and "set CC" in message


def test_no_python_headers(driver, monkeypatch, tmp_path):
    monkeypatch.setattr(sysconfig, "get_paths", lambda scheme: {"include": tmp_path})
    for variable in ("CPATH", "C_INCLUDE_PATH"):
        monkeypatch.delenv(variable, raising=False)
    (message,) = warnings_when_refused()
    assert "Python.h" in message and "python3-dev" in message


def test_a_cache_that_cannot_be_written(driver, tmp_path):
    # Permissions do not stop root.
    (tmp_path / "cache").touch()
    (message,) = warnings_when_refused()
    assert str(tmp_path / "cache") in message and "Set TRITON_CACHE_DIR" in message


def test_a_driver_that_does_not_load(driver):
    driver.get_current_target.side_effect = AssertionError("libcuda.so cannot found!")
    (message,) = warnings_when_refused()
    assert "libcuda.so" in message


@pytest.mark.cuda
@pytest.mark.parametrize("variable", ["CC", "TRITON_CACHE_DIR"])
def test_every_case_computes_on_the_card_without_kernels(variable):
    program = """
import dataclasses, torch
from complex_tensor.testing import CASES, run_case
for case in CASES.values():
    if torch.float32 in case.precisions:
        quick = dataclasses.replace(case, precisions=(torch.float32,), forward_only="for time")
        assert run_case(quick, case.kinds[-1], "cuda").failures == []
"""
    run = subprocess.run(
        [sys.executable, "-W", "always::RuntimeWarning", "-c", program],
        cwd=Path(__file__).parents[2],
        env={**os.environ, variable: os.path.join(os.devnull, "nothing")},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    assert run.stderr.count("runs on CUDA as torch ops") == 1
