import pytest
import torch
from torch import nn

import complex_tensor
from tests.helpers import assert_matches, ours, randn

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*(TorchScript|torch.jit)"),
    pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no TorchScript"),
]


class Scale(nn.Module):
    def __init__(self, z):
        super().__init__()
        self.z = z

    def forward(self, x):
        return x * self.z


SCRIPTS = {
    "traced constant": lambda z, x: torch.jit.trace(lambda x: x * z, x),
    "traced attribute": lambda z, x: torch.jit.trace(nn.Sequential(Scale(z)), x),
    "traced parameter": lambda z, x: torch.jit.trace(nn.Sequential(Scale(nn.Parameter(z))), x),
    "scripted attribute": lambda z, x: torch.jit.script(nn.Sequential(Scale(z))),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", SCRIPTS)
def test_saving_keeps_the_values_or_names_the_fix(name, dtype, layout, tmp_path):
    native, x, path = torch.tensor([1 + 2j, 3j]), randn(2, dtype=torch.float32), tmp_path / "f.pt"
    script = SCRIPTS[name](ours(native, layout).cast_parts(dtype), x)
    if (layout, dtype) == ("interleaved", torch.float32):
        torch.jit.save(script, str(path))
        assert_matches(torch.jit.load(path)(x), x * native)
    else:
        with pytest.raises(RuntimeError, match=r"torch.jit.save needs .* as_interleaved\(\)"):
            torch.jit.save(script, str(path))
        assert not path.exists()


def test_a_trace_of_layers_follows_its_input(layout):
    """TensorBoard's ``add_graph`` is this trace."""
    layers = complex_tensor.nn
    model = nn.Sequential(
        layers.Conv1d(2, 2, 1),
        layers.BatchNorm1d(2),
        layers.ReLU(),
        layers.AvgPool1d(2),
        layers.Linear(3, 4),
        layers.LayerNorm(4),
        layers.GRU(4, 2),
    )
    first, second = (ours(randn(2, 2, 6, requires_grad=True), layout) for _ in range(2))
    traced = torch.jit.trace(model.double().eval(), first)
    assert "aten::linear" in str(traced.inlined_graph)
    results = [f(second)[0] for f in (traced, model)]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(y.real.sum(), second) for y in results))


def test_a_trace_follows_the_parts_of_a_new_tensor():
    traced = torch.jit.trace(
        lambda x: complex_tensor.ComplexTensor(x, 2 * x).conj().imag, torch.ones(2)
    )
    assert traced(torch.tensor([3.0, 4.0])).tolist() == [-6, -8]
