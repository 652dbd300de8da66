import copy
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn

import complex_tensor
from complex_tensor import ComplexTensor
from complex_tensor.safetensors import load_file, load_model, save_file, save_model
from tests.helpers import assert_matches, ours, randn


def make_model(layout="interleaved", width=4):
    model = nn.Sequential(nn.Linear(2, 3), complex_tensor.nn.Linear(3, width))
    for parameter in model[1].parameters():
        parameter.data = ours(parameter.as_interleaved(), layout).detach()
    return model


def assert_same_weights(model, other):
    for p, q in zip(model.parameters(), other.parameters(), strict=True):
        assert_matches(p, q, rtol=0, atol=0)


def test_safetensors_own_functions_keep_complex64_weights(layout, device, tmp_path):
    model, fresh, path = (
        make_model(layout).to(device),
        make_model(layout).to(device),
        tmp_path / "w",
    )
    safetensors.torch.save_file(model.state_dict(), path)
    loaded = safetensors.torch.load_file(path)
    assert (type(loaded["1.weight"]), loaded["1.weight"].dtype) == (torch.Tensor, torch.complex64)
    fresh.load_state_dict(loaded)
    assert_same_weights(fresh, model)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_helpers_keep_part_dtype_and_layout(dtype, layout, device, tmp_path):
    z = ours(randn(3, 4, device=device), layout).cast_parts(dtype)
    tensors = {"z": z, "tied": z, "view": z.mH[1:], "one": z[0, 0], "none": z[:0]}
    others = {"native": randn(2, device=device), "part": z.conj().imag}
    save_file({**tensors, **others}, tmp_path / "w", {"note": "kept"})
    loaded = load_file(tmp_path / "w", device)
    for name, expected in {**tensors, **others}.items():
        assert type(loaded[name]) is type(expected)
        assert_matches(loaded[name], expected, rtol=0, atol=0)
    assert {(loaded[name].part_dtype, loaded[name].is_planar) for name in tensors} == {
        (dtype, layout == "planar")
    }


def test_complex64_from_the_helpers_is_plain_safetensors(layout, tmp_path):
    model = make_model(layout)
    save_model(model, tmp_path / "w")
    assert_matches(safetensors.torch.load_file(tmp_path / "w")["1.weight"], model[1].weight)
    fresh = make_model()
    load_model(fresh, tmp_path / "w")
    assert_same_weights(fresh, model)


def test_version_1_file_opens():
    loaded = load_file(Path(__file__).with_name("version1.safetensors"))
    values = torch.tensor([1 + 2j, -3 + 0.5j])
    assert (loaded["planar"].is_planar, loaded["planar"].part_dtype) == (True, torch.bfloat16)
    assert isinstance(loaded["interleaved"], ComplexTensor)
    assert_matches(loaded["planar"], values)
    assert_matches(loaded["interleaved"], values)
    torch.testing.assert_close(loaded["native"], values.to(torch.complex128))


def truncate(path):
    save_model(make_model(), path)
    path.write_bytes(path.read_bytes()[:-5])


def write_with_description(text):
    return lambda path: safetensors.torch.save_file(
        {"0.bias": torch.zeros(3)}, path, {"complex_tensor": text}
    )


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (truncate, "damaged or cut short"),
        (lambda path: save_model(make_model(width=5), path), r"'1.bias' is complex \(5,\), not"),
        (lambda path: save_model(make_model()[:1], path), "'1.weight' is missing"),
        (lambda path: save_model(make_model().append(nn.Linear(1, 1)), path), "not in the model"),
        (lambda path: save_model(nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 4)), path), "is real"),
        (write_with_description('{"version": 2}'), "upgrade complex-tensor"),
        (write_with_description("[]"), "cannot be read"),
        (write_with_description('{"version": 1, "tensors": {"0.bias": "planar"}}'), "real pairs"),
    ],
)
def test_bad_file_leaves_the_model_as_it_was(write, message, tmp_path):
    model = make_model()
    before = copy.deepcopy(model)
    write(tmp_path / "w")
    with pytest.raises(ValueError, match=message):
        load_model(model, tmp_path / "w")
    assert_same_weights(model, before)


def test_failed_save_leaves_the_old_file_whole(tmp_path, monkeypatch):
    def fill_the_disk(tensors, filename, metadata):
        Path(filename).write_bytes(b"half")
        raise OSError("no space left")

    path = tmp_path / "w"
    save_model(make_model(), path)
    before = path.read_bytes()
    monkeypatch.setattr(safetensors.torch, "save_file", fill_the_disk)
    with pytest.raises(OSError, match="no space"):
        save_model(make_model(), path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("load", [load_model, safetensors.torch.load_model])
def test_tied_weights_from_safetensors_own_save_model(load, layout, tmp_path):
    def tied():
        first, second = make_model(layout), make_model(layout)
        second[0].weight, second[1].weight = first[0].weight, first[1].weight
        return nn.ModuleList([first, second])

    model, fresh = tied(), tied()
    safetensors.torch.save_model(model, tmp_path / "w")
    load(fresh, tmp_path / "w")
    assert_same_weights(fresh, model)
    with pytest.raises(ValueError, match="weight' is missing"):
        load_model(nn.ModuleList([make_model(), make_model()]), tmp_path / "w")


def test_a_weight_that_is_a_slice_of_another_is_loaded_with_it(tmp_path):
    def tied():
        whole = nn.Parameter(ComplexTensor.from_interleaved(torch.randn(4, 2, dtype=torch.cfloat)))
        return nn.ParameterDict({"whole": whole, "rows": nn.Parameter(whole.data[:2])})

    model, fresh = tied(), tied()
    safetensors.torch.save_model(model, tmp_path / "w")
    load_model(fresh, tmp_path / "w")
    assert_same_weights(fresh, model)
    save_file({"rows": model["rows"]}, tmp_path / "w")
    with pytest.raises(ValueError, match="'whole' is missing"):
        load_model(fresh, tmp_path / "w")


def test_tied_slices_need_one_name_and_other_slices_their_own(layout, tmp_path):
    def slices():
        whole = ours(randn(4, 2), layout)
        views = {"top": whole[:2], "same": whole[:2], "bottom": whole[2:]}
        return nn.ParameterDict({name: nn.Parameter(x) for name, x in views.items()})

    model, fresh = slices(), slices()
    save_file({"top": model["top"], "bottom": model["bottom"]}, tmp_path / "w")
    load_model(fresh, tmp_path / "w")
    assert_same_weights(fresh, model)
    save_file({"top": model["top"]}, tmp_path / "w")
    with pytest.raises(ValueError, match=r"fit: 'bottom' is missing$"):
        load_model(fresh, tmp_path / "w")
