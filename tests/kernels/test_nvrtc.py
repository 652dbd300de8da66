"""Building CUDA C, its cache on disk, and the faults that the emulation finds."""

import shutil

import pytest
import torch

from complex_tensor._kernels import cuda_libraries, nvrtc
from tests.kernels import cuda_c

CPU = torch.device("cpu")
needs_nvrtc = pytest.mark.skipif(torch.version.cuda is None, reason="needs a CUDA build of torch")


def kernel(body, parameters="float* x"):
    return f'{nvrtc.NUMBERS}extern "C" __global__ void k({parameters}) {{ {body} }}'


def test_the_number_types_build_for_every_card():
    reports = cuda_c.build(kernel("x[0] = float16(x[1]) + bfloat16(x[2]);"))
    assert all("registers" in reports[name] for name in cuda_c.ARCHITECTURES)


@needs_nvrtc
def test_the_cache_is_read_mended_and_optional(tmp_path, monkeypatch):
    monkeypatch.setenv("COMPLEX_TENSOR_CACHE_DIR", str(tmp_path))
    source = kernel("*x = 1;")
    cubin = nvrtc.build(source, "sm_90")
    (path,) = tmp_path.iterdir()
    with monkeypatch.context() as patch:
        patch.delattr(cuda_libraries, "compile_cubin")
        assert nvrtc.build(source, "sm_90") == cubin
    path.write_bytes(path.read_bytes()[:100])
    assert nvrtc.build(source, "sm_90") == cubin and path.read_bytes().endswith(cubin)
    monkeypatch.setenv("COMPLEX_TENSOR_CACHE_DIR", str(path / "below a file"))
    assert nvrtc.build(source, "sm_90") == cubin


@needs_nvrtc
def test_a_failed_build_shows_the_compilers_message():
    with pytest.raises(RuntimeError, match='"nonsense" is undefined'):
        nvrtc.build(kernel("*x = nonsense;"), "sm_90")


def test_a_launch_that_cannot_work_is_refused():
    with pytest.raises(ValueError, match="`short n` must be"):
        nvrtc.CudaLaunch(kernel("", "short n"), "k", CPU, (1,), (1,))
    with pytest.raises(ValueError, match="no kernel named other"):
        nvrtc.CudaLaunch(kernel(""), "other", CPU, (1,), (1,))
    with pytest.raises(ValueError, match="too large"):
        nvrtc.CudaLaunch(kernel(""), "k", CPU, (2**32 + 1,), (1,))


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ("*x = ((float4*)(x + 1))->w;", "misaligned"),
        ("if (threadIdx.x) __syncwarp(); else __syncthreads();", "does not come"),
        ("extern __shared__ float s[]; s[threadIdx.x] = 0;", "past the shared memory"),
    ],
)
def test_the_emulation_finds_faults(body, fault, monkeypatch):
    monkeypatch.setattr(nvrtc, "emulate_on_cpu", None)
    cuda_c.install()
    with pytest.raises(RuntimeError, match=fault):
        nvrtc.CudaLaunch(kernel(body), "k", CPU, (1,), (32,), shared=64)([torch.zeros(8)])
