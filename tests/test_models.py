import pytest

import complex_tensor
from complex_tensor import ComplexTensor, ComplexTensorMode
from complex_tensor._kernels.paths import record_paths
from tests.helpers import assert_matches
from tests.models import MODELS, output_and_gradients


def assert_same_step(actual, expected):
    assert_matches(actual[0], expected[0])
    for gradient, wanted in zip(actual[1], expected[1], strict=True):
        assert_matches(gradient, wanted, rtol=1e-4, atol=1e-5 * wanted.abs().max().item())


@pytest.mark.parametrize("name", MODELS)
def test_model_under_the_mode_gives_natives_step(name):
    model, call = MODELS[name]()
    expected = output_and_gradients(model, call)
    with ComplexTensorMode(), record_paths() as paths:
        actual = output_and_gradients(model, call)
    assert paths
    assert_same_step(actual, expected)


def test_converted_fno_gives_natives_step():
    model, call = MODELS["fno"]()
    expected = output_and_gradients(model, call)
    complex_tensor.convert(model)
    assert {type(p) for p in model.parameters() if p.is_complex()} == {ComplexTensor}
    assert_same_step(output_and_gradients(model, call), expected)


def test_converted_lumina2_gives_natives_step():
    model, call = MODELS["lumina2"]()
    expected = output_and_gradients(model, call)
    complex_tensor.convert(model)
    # Its rotary tables are a plain list, neither parameters nor buffers.
    rope = model.rope_embedder
    rope.freqs_cis = [ComplexTensor.from_interleaved(table) for table in rope.freqs_cis]
    with record_paths() as paths:
        actual = output_and_gradients(model, call)
    assert paths
    assert_same_step(actual, expected)
