import pytest
import torch
from torch import nn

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
