import copy
import io
import pickle

import pytest
import torch
from torch import nn

from complex_tensor import ComplexTensor, convert
from tests.helpers import assert_matches, ours, randn

VIEWS = {
    "whole": lambda z: z,
    "strided": lambda z: z[1:, ::2].t(),
    "conjugate": lambda z: z.mH,
    "negated": torch._neg_view,
    "scalar": lambda z: z[1, 2],
    "one element": lambda z: z[1:2, 2:3].reshape(1, 1, 1),
    "empty": lambda z: z[:0].view(0, 7),
    "expanded": lambda z: z[:1].expand(5, 2, 4),
    "overlapping": lambda z: z.unfold(1, 2, 1),
}


def reloaded(value, save_options=None, **load_options):
    file = io.BytesIO()
    torch.save(value, file, **(save_options or {}))
    file.seek(0)
    return torch.load(file, **{"weights_only": True, **load_options})


def description(z):
    flags = z.is_planar, z.is_conj(), z.requires_grad, isinstance(z, nn.Parameter)
    return type(z), z.part_dtype, z.device, z.shape, z.stride(), flags, z.tolist()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("view", VIEWS)
def test_everything_is_kept(view, dtype, layout, device):
    z = VIEWS[view](ours(randn(3, 4, device=device), layout).cast_parts(dtype))
    assert description(reloaded(z)) == description(z)


@pytest.mark.parametrize("protocol", range(2, pickle.HIGHEST_PROTOCOL + 1))
def test_pickle(protocol, layout):
    z = nn.Parameter(ours(randn(3), layout).conj())
    assert description(pickle.loads(pickle.dumps(z, protocol))) == description(z)


def test_autograd_flags_and_attributes(layout):
    z = ours(randn(2, requires_grad=True), layout)
    z.unit = "volt"
    saved = [z, z * 2, nn.Parameter(z), nn.Parameter(z, requires_grad=False)]
    loaded = reloaded(saved)
    assert list(map(description, loaded)) == list(map(description, saved))
    assert all(each.is_leaf for each in loaded) and loaded[0].unit == "volt"


@pytest.mark.parametrize("zipped", [True, False])
def test_views_share_memory_again(zipped, layout, device):
    z = ours(randn(3, 4, device=device), layout)
    options = {"_use_new_zipfile_serialization": zipped}
    whole, same, row, imag = reloaded([z, z, z[1].conj(), z.imag], options, weights_only=zipped)
    assert whole is same
    assert_matches(whole, z)
    row.fill_(2j)
    assert whole[1].tolist() == [-2j] * 4 and imag[1].tolist() == [-2] * 4


def test_map_location(layout, device):
    z = ours(randn(3, device=device), layout)
    assert description(reloaded(z, map_location="cpu")) == description(z.cpu())
    assert description(reloaded(z.cpu(), map_location=device)) == description(z)
    meta = reloaded(reloaded(z, map_location="meta"))
    assert meta.is_meta and meta.real.is_meta and meta.is_planar == z.is_planar


def test_mmap_reads_the_file_in_place(layout, tmp_path):
    path, z = tmp_path / "z.pt", ours(randn(3), layout)
    torch.save(z, path)
    with torch.serialization.set_default_mmap_options(pytest.importorskip("mmap").MAP_SHARED):
        torch.load(path, weights_only=True, mmap=True).mul_(2)
    assert_matches(torch.load(path, weights_only=True), z * 2)


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("direction", ["to native", "from native"])
def test_state_dicts_load_across_kinds_of_module(direction, assign, layout, device):
    native, other = (nn.Linear(3, 2, dtype=torch.complex64, device=device) for _ in range(2))
    convert(other).weight.data = ours(other.weight.detach(), layout)
    source, target = (other, native) if direction == "to native" else (native, other)
    kind = type(target.weight)
    target.load_state_dict(reloaded(source.state_dict()), assign=assign)
    assert type(target.weight) is (type(source.weight) if assign else kind)
    x = randn(3, dtype=torch.complex64, device=device)
    assert_matches(target(x), source(x))


def test_a_whole_module_keeps_its_ties():
    module = nn.Sequential(*(nn.Linear(2, 2, dtype=torch.complex64) for _ in range(2)))
    module[1].weight = module[0].weight
    convert(module, torch.bfloat16)
    for copied in (pickle.loads(pickle.dumps(module)), copy.deepcopy(module)):
        assert copied[0].weight is copied[1].weight and isinstance(copied[0].bias, ComplexTensor)
        assert description(copied[0].weight) == description(module[0].weight)
