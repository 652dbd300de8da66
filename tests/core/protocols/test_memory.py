"""Handing memory to NumPy, DLPack, other tensors and other processes."""

import sys

import numpy as np
import pytest
import torch
from torch.utils import dlpack
from torch.utils.data import DataLoader

from complex_tensor import ComplexTensor
from tests.helpers import assert_matches, ours, randn

SHARING = {
    "numpy": lambda z: torch.from_numpy(z.numpy()),
    "array without a copy": lambda z: torch.from_numpy(z.__array__(copy=False)),
    "from_dlpack": torch.from_dlpack,
    "numpy's from_dlpack": lambda z: torch.tensor(0j).set_(
        z.storage(), z.storage_offset(), np.from_dlpack(z).shape, z.stride()
    ),
}
needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="forks")


def sample(layout):
    return ours(randn(3, 4, dtype=torch.complex64), layout)[1:, ::2]


@pytest.mark.filterwarnings("ignore:TypedStorage")
@pytest.mark.parametrize("name", SHARING)
def test_interleaved_memory_is_shared(name):
    z = sample("interleaved")
    shared = SHARING[name](z)
    assert shared.data_ptr() == z.data_ptr()
    shared.mul_(2)
    assert shared.tolist() == z.tolist()


@pytest.mark.filterwarnings("ignore:TypedStorage")
@pytest.mark.parametrize("call", [*SHARING.values(), ComplexTensor.data_ptr])
def test_planar_memory_gives_an_error_that_names_the_fix(call):
    with pytest.raises((RuntimeError, BufferError), match=r"is planar; call as_interleaved\(\)"):
        call(sample("planar"))


def test_dlpack_on_every_device(device):
    z = ours(randn(3, device=device), "interleaved")
    for shared in (torch.from_dlpack(z), torch.from_dlpack(dlpack.to_dlpack(z))):
        assert shared.data_ptr() == z.data_ptr() and shared.tolist() == z.tolist()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_copies_work_in_either_layout(dtype, layout):
    z = sample(layout).cast_parts(dtype)
    copies = [np.array(z), np.asarray(z), z.numpy(force=True), torch.from_dlpack(z, copy=True)]
    assert all(each.tolist() == z.tolist() for each in copies)
    assert z.conj().requires_grad_().numpy(force=True).tolist() == z.conj().tolist()
    assert np.asarray(z, np.complex128).dtype == np.complex128
    copies[0][:] = 0
    assert z[0, 0] != 0


def test_a_write_to_an_array_lands_or_raises():
    z = sample("interleaved")
    np.asarray(z)[:] = 1j
    assert z.eq(1j).all()
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(sample("planar"))[:] = 1j


@pytest.mark.parametrize("export", [ComplexTensor.numpy, np.asarray, torch.from_dlpack])
def test_exports_refuse_what_native_refuses(export):
    z = sample("interleaved")
    with pytest.raises((RuntimeError, BufferError), match="conjugate bit"):
        export(z.conj())
    with pytest.raises((RuntimeError, BufferError), match="require"):
        export(z.requires_grad_())


def test_bfloat16_parts_are_never_read_as_float32_ones(layout):
    z = ours(torch.tensor([1 + 2j, 3j]), layout).cast_parts(torch.bfloat16)
    with pytest.raises(RuntimeError, match="as_interleaved"):
        z.numpy()
    assert z.numpy(force=True).tolist() == np.asarray(z).tolist() == [1 + 2j, 3j]


def test_the_storage_is_that_of_the_parts(layout, device):
    z = ours(torch.tensor([1 + 2j, 3 + 4j], device=device), layout)
    memory = torch.empty(0, device=device).set_(z[1:].untyped_storage())
    assert memory.tolist() == ([1, 3, 2, 4] if layout == "planar" else [1, 2, 3, 4])
    assert z.is_set_to(z.detach()) and not z.is_set_to(z.clone()) and not z.is_set_to(z[1:])


@pytest.mark.parametrize("source_layout", ["planar", "interleaved"])
def test_set_to_part_of_a_tensor(source_layout, layout):
    native = randn(6)
    z, source = ours(randn(1), layout), ours(native, source_layout)
    z.set_(source[1:], 1, (2,), (2,))
    source.mul_(2)
    assert_matches(z, randn(1).set_(native[1:], 1, (2,), (2,)) * 2)
    assert z.set_().shape == (0,) and source.shape == (6,)


@pytest.mark.cuda
def test_pinned_memory_and_streams(layout):
    z = sample(layout).conj()
    pinned = z.pin_memory()
    assert pinned.is_pinned() and not z.is_pinned() and pinned.is_planar == z.is_planar
    assert pinned.pin_memory() is pinned
    on_device = pinned.to("cuda", non_blocking=True)
    on_device.record_stream(torch.cuda.Stream())
    assert on_device.tolist() == z.tolist()


@pytest.mark.cuda
def test_cuda_array_interface():
    z = sample("interleaved").cuda()
    assert z.__cuda_array_interface__ == z.as_interleaved().__cuda_array_interface__
    with pytest.raises(RuntimeError, match="is planar"):
        _ = z.to_planar().__cuda_array_interface__


def _double(queue):
    queue.get().mul_(2)


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork")
def test_another_process_writes_to_the_same_memory(layout):
    z = sample(layout)
    expected = (z * 2).tolist()
    assert not z.is_shared() and z.share_memory_() is z and z.is_shared()
    context = torch.multiprocessing.get_context("fork")
    queue = context.SimpleQueue()
    process = context.Process(target=_double, args=(queue,))
    process.start()
    queue.put(z)
    process.join(60)
    assert process.exitcode == 0 and z.tolist() == expected


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("workers", [0, 1])
def test_data_loader(workers, layout):
    data = ours(randn(4, 3), layout).cast_parts(torch.bfloat16)
    context = "fork" if workers else None
    loader = DataLoader(data, batch_size=2, num_workers=workers, multiprocessing_context=context)
    loaded = torch.cat(list(loader))
    assert (loaded.is_planar, loaded.part_dtype) == (data.is_planar, data.part_dtype)
    assert loaded.tolist() == data.tolist()


def test_memory_that_numpy_owns_can_change_shape_in_place():
    array = np.arange(6).reshape(2, 3) * 1j
    z = ComplexTensor.from_interleaved(torch.from_numpy(array), copy=False)
    z.t_().unsqueeze_(0).mul_(2)
    assert z.tolist() == [array.T.tolist()] and array[1, 2] == 10j
    assert z.resize_(2).tolist() == [0, 2j]
