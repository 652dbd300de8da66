"""What only a card can show: model sizes, launches and graph replay."""

import pytest
import torch

from complex_tensor import diffusion as d
from complex_tensor._kernels.paths import record_paths
from tests.diffusion.fused_cases import CASES, EXACT, arguments, as_tuple, promised
from tests.helpers import assert_matches

pytestmark = pytest.mark.cuda

VIEWS = {
    "dense": lambda x: x,
    "chunk": lambda x: torch.cat([x] * 3, -1).chunk(3, -1)[1] if x.dim() else x,
    "transposed": lambda x: x.mT.contiguous().mT if x.dim() > 1 else x,
    "offset": lambda x: torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape),
}


@pytest.mark.parametrize(("dtype", "width"), [(torch.float16, 6144), (torch.bfloat16, 3072)])
@pytest.mark.parametrize("name", EXACT)
def test_exact_at_model_sizes(name, dtype, width):
    first, *rest = arguments(name, "real", (1, 4608, width), "cuda", dtype)[0]
    expected = promised(CASES[name], [first, *rest])
    for label, view in VIEWS.items():
        others = rest if label == "transposed" else map(view, rest)
        results = as_tuple(CASES[name].function(view(first), *others))
        assert all(torch.equal(*pair) for pair in zip(results, expected, strict=True)), label


def test_more_than_2_to_the_31_elements():
    x = torch.randn(1, 2**19 + 3, 4096, dtype=torch.bfloat16, device="cuda")
    scale, shift = torch.randn(2, 1, 4096, dtype=torch.bfloat16, device="cuda")
    result = d.modulate(x, scale, shift)
    for got, given in zip(result.split(2**16, 1), x.split(2**16, 1), strict=True):
        assert torch.equal(got, given * (1 + scale) + shift)


def test_gradients_at_a_model_size(layout):
    given, natives = arguments("modulate", layout, (2, 4608, 1024), "cuda", torch.float32)
    natives = [x.cdouble().requires_grad_() for x in natives]
    grad = torch.randn_like(given[0])
    with record_paths() as paths:
        gradients = torch.autograd.grad(
            d.modulate(*(x.requires_grad_() for x in given)), given, grad
        )
    assert paths == {"triton"}
    expected = torch.autograd.grad(
        CASES["modulate"].plain(*natives), natives, grad.as_interleaved().cdouble()
    )
    for got, want in zip(gradients, expected, strict=True):
        assert_matches(got, want.cfloat(), rtol=1e-5, atol=1e-3)


@pytest.mark.parametrize("kind", ["real", "planar"])
@pytest.mark.parametrize("name", CASES)
def test_graph_replay(name, kind):
    function = CASES[name].function
    given, fresh = (arguments(name, kind, (2, 18, 4), "cuda")[0] for _ in range(2))
    expected = as_tuple(function(*fresh))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = as_tuple(function(*given))
    for static, value in zip(given, fresh, strict=True):
        static.copy_(value)
    graph.replay()
    for result, value in zip(results, expected, strict=True):
        assert_matches(result, value, rtol=0, atol=0)
