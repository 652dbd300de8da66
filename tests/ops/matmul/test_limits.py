"""What the matrix library refuses on cards that the tests do not have."""

import pytest
import torch

from complex_tensor._ops.matmul.limits import sums_into_float32


@pytest.mark.parametrize("capability", [(7, 5), (8, 0)], ids=str)
def test_bfloat16_products_are_not_summed_into_float32_before_sm_80(monkeypatch, capability):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    card = torch.device("cuda")
    assert sums_into_float32(torch.bfloat16, card) == (capability == (8, 0))
    assert sums_into_float32(torch.float16, card)
