import pytest
import torch
from torch.nn.utils import rnn

from complex_tensor import ComplexTensor
from tests.helpers import assert_matches, ours, randn


def as_padded(call, sequences):
    """Native cannot differentiate packing, and undoing it is the same as padding."""
    return (
        rnn.pad_sequence(sequences, True, 1.5) if call == "pack and pad" else CALLS[call](sequences)
    )


CALLS = {
    "pad": rnn.pad_sequence,
    "pad on the left": lambda xs: rnn.pad_sequence(xs, True, 1.5, "left"),
    "pad with a real one": lambda xs: rnn.pad_sequence([xs[0].conj(), xs[1].real]),
    "pack and pad": lambda xs: rnn.pad_packed_sequence(rnn.pack_sequence(xs), True, 1.5)[0],
}


@pytest.mark.parametrize("name", CALLS)
def test_sequences_keep_the_class(name, layout, device):
    natives = [randn(length, 2, device=device, requires_grad=True) for length in (3, 1)]
    sequences = [ours(x, layout) for x in natives]
    actual, expected = CALLS[name](sequences), as_padded(name, natives)
    assert isinstance(actual, ComplexTensor) and actual.is_planar == (layout == "planar")
    assert_matches(actual, expected)
    for result in (actual, expected):
        result.exp().real.sum().backward()
    for z, native in zip(sequences, natives, strict=True):
        assert_matches(z.grad, native.grad)
    narrow = CALLS[name]([z.detach().cast_parts(torch.bfloat16) for z in sequences])
    assert narrow.part_dtype == torch.bfloat16
