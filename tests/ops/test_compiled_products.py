"""Products traced by torch.compile, with symbolic sizes."""

import pytest
import torch
import torch.nn.functional as F

from complex_tensor.diffusion.attention import attention
from tests.ops.attention.test_attention import definition
from tests.ops.compare import check, make


def block(x, weight, bias, real, kernel, attend=attention):
    heads = F.linear(x, weight, bias).unflatten(-1, (2, 3)).transpose(1, 2)
    mixed = attend(heads, heads.conj(), heads) @ real
    return F.conv2d(mixed.contiguous(memory_format=torch.channels_last), kernel, padding=1)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_block_of_all_products(layout, dynamic):
    torch.compiler.reset()
    compiled = torch.compile(block, fullgraph=True, backend="aot_eager", dynamic=dynamic)
    for tokens in (7, 11) if dynamic else (7,):
        shapes = [(9, tokens, 4), (6, 4), (6,), (3, 5), (4, 2, 3, 3)]
        kinds = [layout, layout, layout, "real", layout]
        inputs = [make(s, kind, requires_grad=True) for s, kind in zip(shapes, kinds, strict=True)]
        with torch.compiler.set_stance("default" if tokens == 7 else "fail_on_recompile"):
            check(compiled, *inputs, oracle=lambda *x: block(*x, attend=definition))
