"""``CudaLaunch`` on the card, and the emulation that stands in for a card."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from complex_tensor._fused.replay import replayed
from complex_tensor._kernels.nvrtc import C_TYPES, NUMBERS, CudaLaunch, runs_cuda_c

AFFINE = """
extern "C" __global__ void __launch_bounds__(64) affine(
    const double* __restrict__ x, const double* bias, double* y,  // `bias` may be null
    float scale, double shift, int count, long long large) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) y[i] = x[i] * scale + shift + (bias ? bias[i] : 0) + (large >> 40);
}"""

REVERSED_SUMS = """
extern "C" __global__ void reversed_sums(const float* x, float* y, int far) {
  extern __shared__ float stage[];
  int t = threadIdx.y * blockDim.x + threadIdx.x, first = blockIdx.y * 128;
  stage[far + t] = x[first + t];
  __syncthreads();
  float sum = stage[far + 127 - t];
  for (int step = 1; step < 8; step *= 2) {
    float before = __shfl_up_sync(~0u, sum, step, 8);
    if (t % 8 >= step) sum += before;
  }
  y[first + t] = sum;
}"""


def affine(x, bias=None):
    y = torch.empty_like(x)
    launch = CudaLaunch(AFFINE, "affine", x.device, (-(-len(x) // 64),), (64,), (len(x), 3 << 40))
    launch((x, bias, y), (0.5, 0.1))
    return y


@pytest.fixture
def x(device):
    x = torch.randn(100, dtype=torch.float64, device=device)
    assert runs_cuda_c(x.device)
    return x


def test_each_kind_of_argument_arrives(x):
    assert torch.equal(affine(x), x * 0.5 + 0.1 + 3)
    assert torch.equal(affine(x, x), x * 0.5 + 0.1 + x + 3)
    assert affine(x[:0]).shape == (0,)


@pytest.mark.parametrize("far", [0, 20_000])
def test_shared_memory_barriers_and_shuffles(device, far):
    x, y = torch.randint(100, (2, 3, 128), device=device).float()
    shared = 4 * (far + 128)
    CudaLaunch(REVERSED_SUMS, "reversed_sums", x.device, (1, 3), (16, 8), (far,), shared)((x, y))
    assert torch.equal(y, x.flip(1).view(-1, 8).cumsum(1).view(3, 128))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_types_round_as_torch_does(device, dtype):
    source = f"""{NUMBERS}
    extern "C" __global__ void narrow(float* x, {C_TYPES[dtype]}* y) {{
      x[threadIdx.x] = y[threadIdx.x] = {C_TYPES[dtype]}(x[threadIdx.x]);
    }}"""
    special = torch.tensor([1 + 2**-8, 1 + 2**-11, 1e-7, 1e-40, 7e4, -torch.inf, torch.nan])
    x = torch.cat((special, torch.randn(200))).to(device)
    expected, y = x.to(dtype), torch.empty_like(x, dtype=dtype)
    CudaLaunch(source, "narrow", x.device, (1,), (len(x),))((x, y))
    torch.testing.assert_close((y, x), (expected, expected.float()), rtol=0, atol=0, equal_nan=True)


def test_a_replay_repeats_the_launch(x):
    calls = []
    function = replayed(lambda x: calls.append(1) or affine(x))
    for scale in range(4):
        assert torch.equal(function(x * scale), x * scale * 0.5 + 0.1 + 3)
    assert len(calls) == 2


def test_threads_launch_side_by_side(x):
    launch = CudaLaunch(AFFINE, "affine", x.device, (2,), (64,), (100, 0))
    results = x.new_empty(400, 100)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: launch((x, None, results[i]), (1, i)), range(400)))
    assert torch.equal(results, x + torch.arange(400, device=x.device)[:, None])


@pytest.mark.cuda
def test_a_graph_captures_even_the_first_launch():
    x, y = torch.zeros(2, 100, dtype=torch.float64, device="cuda")
    launch = CudaLaunch(AFFINE + "// not yet loaded", "affine", x.device, (2,), (64,), (100, 0))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        launch((x, None, y), (2, 1))
    assert not y.any()
    x.fill_(3)
    graph.replay()
    assert (y == 7).all()
