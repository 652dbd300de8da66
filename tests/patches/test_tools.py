import pytest
import torch
from torch.optim.swa_utils import update_bn
from torch.utils.flop_counter import FlopCounterMode

from complex_tensor import nn
from tests.helpers import assert_matches, ours, randn


def flops(layer, x):
    with FlopCounterMode(display=False) as counter:
        layer(x).abs().sum().backward()
    return counter.get_total_flops()


@pytest.mark.parametrize(("name", "sizes"), [("Linear", (5, 6)), ("Conv2d", (4, 6, 3))])
def test_a_complex_layer_counts_as_four_real_ones(name, sizes, layout, device):
    real, layer = (getattr(each, name)(*sizes, device=device) for each in (torch.nn, nn))
    native = randn(2, 4, 5, 5, dtype=torch.complex64, device=device, requires_grad=True)
    one = flops(real, native.real)
    assert flops(layer, ours(native, layout)) == 4 * one
    assert flops(layer, native.real) == 2 * one


def test_update_bn_averages_the_batches(layout):
    layer, batches = nn.BatchNorm1d(2, dtype=torch.float64).eval(), randn(3, 5, 2) + 1j
    update_bn([ours(batch, layout) for batch in batches], layer)
    assert_matches(layer.running_mean, batches.mean((0, 1)))
    torch.testing.assert_close(layer.running_var[:, 0, 0], batches.real.var(1).mean(0))
    assert (layer.momentum, layer.training) == (0.1, False)


def test_conversion_to_sync_batch_norm_keeps_our_layer():
    model = torch.nn.Sequential(nn.BatchNorm1d(2), torch.nn.BatchNorm1d(2))
    converted = torch.nn.SyncBatchNorm.convert_sync_batchnorm(model)
    assert list(map(type, converted)) == [nn.BatchNorm1d, torch.nn.SyncBatchNorm]
    assert converted[0](randn(4, 2, dtype=torch.complex64)).shape == (4, 2)


@pytest.mark.parametrize(
    ("precision", "dtype"), [("64-true", torch.float64), ("bf16-true", torch.bfloat16)]
)
def test_lightning_casts_the_batch_with_the_weights(precision, dtype, layout):
    fabric = pytest.importorskip("lightning_fabric").Fabric(accelerator="cpu", precision=precision)
    layer, seen = nn.Linear(3, 2), []
    layer.register_forward_hook(lambda _, args, y: seen.extend((*args, y)))
    model = fabric.setup(layer)
    fabric.backward(model(ours(randn(4, 3, dtype=torch.complex64), layout)).abs().sum())
    assert [z.part_dtype for z in (*seen, layer.weight.grad)] == [dtype] * 3


def test_a_batch_that_was_not_cast_names_the_fix():
    with pytest.raises(RuntimeError, match=r"z.to\(torch.complex128\)"):
        nn.Linear(3, 2).double()(randn(4, 3, dtype=torch.complex64))
