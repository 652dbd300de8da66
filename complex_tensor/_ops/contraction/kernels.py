"""The launches of a contraction. Sizes and strides are arguments; a build is for one tile."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from complex_tensor._kernels.nvrtc import C_TYPES, NUMBERS, CudaLaunch
from complex_tensor._ops.contraction.choice import count_pieces, is_small
from complex_tensor._ops.contraction.dims import (
    ADDEND,
    DEPTH,
    LEFT,
    OUT,
    RIGHT,
    ROLES_OF,
    Dim,
    by_role,
    elements,
    matrix_sizes,
    memory_order,
    merged,
)
from complex_tensor._ops.contraction.staging import stage
from complex_tensor._ops.contraction.tiles import (
    USUAL_OPERANDS,
    Limits,
    choose_share,
    choose_tile,
    count_splits,
    count_tiles,
)
from complex_tensor._parts.dtypes import widened

_OPERANDS, _CORES, _DIRECT, _TILED = (
    Path(__file__).with_name(name).read_text()
    for name in ("operands.cuh", "cores.cuh", "direct.cu", "tiled.cu")
)
_NAMES = ("left", "right", "addend", "out")


class Storage(NamedTuple):
    """How a tensor's elements lie."""

    dtype: torch.dtype
    form: str = "ABSENT"
    """Or "REAL"; "PAIRS", which are aligned; or "PLANES", for any other two parts."""
    conj: bool = False
    part: int = 0
    """The stride from a real part to its imaginary one."""


class Plan(NamedTuple):
    launch: CudaLaunch
    partials: int = 0
    """For a split sum, how many real numbers ``launch`` writes for ``finish`` to add up."""
    finish: CudaLaunch | None = None


@functools.lru_cache(maxsize=1024)
def plan(dims: tuple[Dim, ...], tensors: tuple[Storage, ...], device: torch.device) -> Plan:
    """For merged ``dims``, whose strides count real numbers."""
    if is_small(matrix_sizes(dims)):
        return Plan(_direct(dims, tensors, device))
    dims, width = (
        _in_grid_order(dims),
        tensors[LEFT].dtype.itemsize * (1 + (tensors[LEFT].form == "PAIRS")),
    )
    tile, limits = choose_tile(dims, width, _limits(dims, tensors, device))
    blocks, steps = count_tiles([dim.role for dim in dims], [dim.size for dim in dims], tile)
    splits = count_splits(blocks, steps, limits)
    if splits == 1:
        return Plan(_tiled(dims, tensors, device, tile, limits, (blocks, 1)))

    wide, is_real = widened(tensors[OUT].dtype), tensors[OUT].form == "REAL"
    partial, absent = Storage(wide, "REAL" if is_real else "PAIRS", part=1), Storage(wide)
    first, second, stride = list(dims), [], 1 if is_real else 2
    for at in memory_order(dims, OUT):
        size, strides = dims[at]
        first[at] = Dim(size, (strides[LEFT], strides[RIGHT], 0, stride))
        second.append(Dim(size, (stride, 0, strides[ADDEND], strides[OUT])))
        stride *= size
    writes = (*tensors[:ADDEND], absent, partial)
    launch = _tiled(first, writes, device, tile, limits, (blocks, splits), stride)
    adds = merged([*second, Dim(splits, (stride, 0, 0, 0))])
    finish = _direct(adds, (partial, absent, *tensors[ADDEND:]), device)
    return Plan(launch, splits * stride, finish)


def _limits(dims: Sequence[Dim], tensors: Sequence[Storage], device: torch.device) -> list[Limits]:
    processors = 4
    if device.type == "cuda":
        processors = torch.cuda.get_device_properties(device).multi_processor_count
    blocks, (left, right) = 4 * processors, tensors[:ADDEND]
    if left.dtype == torch.float64:
        return [Limits(128, 1024, 8, blocks)]
    plain, pieces = Limits(128, USUAL_OPERANDS, 16, blocks), 0
    _, *sides, depth = matrix_sizes(dims)
    if min(sides) == 1 and min(max(sides), depth) > 32:  # A vector leaves registers for the matrix.
        return [plain._replace(operands=2816)]
    if left.dtype == right.dtype and {left.form, right.form} <= {"PAIRS", "PLANES"}:
        pieces = count_pieces(matrix_sizes(dims), left.dtype, device)
    if pieces == 3 and min(matrix_sizes(dims)[1:]) <= 32:
        return [plain, plain._replace(pieces=pieces)]
    if pieces == 3:  # Tiles twice as large need twice the registers, so fewer blocks fit.
        return [plain, Limits(128, USUAL_OPERANDS, 32, blocks // 2, pieces)]
    return [plain._replace(pieces=pieces)]


def _in_grid_order(dims: Sequence[Dim]) -> tuple[Dim, ...]:
    """Kept dims first. Blocks that run together share the largest tensor, or follow its memory."""
    largest = max(ROLES_OF, key=lambda tensor: elements(dims, tensor))
    return tuple(sorted(dims, key=lambda dim: (dim.role == DEPTH, dim.strides[largest])))


def _direct(dims: Sequence[Dim], tensors: Sequence[Storage], device: torch.device) -> CudaLaunch:
    results, depth = elements(dims, OUT), matrix_sizes(dims)[DEPTH]
    lanes = 1 if depth <= 16 or (depth <= 32 and results > 2**14) else 8 if depth <= 128 else 32
    kept = sorted((dim for dim in dims if dim.role != DEPTH), key=lambda dim: dim.strides[OUT])
    summed = [dim for dim in dims if dim.role == DEPTH]
    # Speed matters less here than few builds: most calls get four dims, planes and signs.
    dims = [*kept, *[Dim(1, (0, 0, 0, 1))] * (3 - len(kept)), *(summed or [Dim(1, (0, 0, 0, 0))])]
    signs = tensors[LEFT].conj + 2 * tensors[RIGHT].conj
    tensors = [x._replace(form=x.form.replace("PAIRS", "PLANES"), conj=False) for x in tensors]
    grid = (-(-results * lanes // 128),)
    return _launch(_DIRECT, str(lanes), dims, tensors, device, grid, (128, 0, 2), signs)


def _tiled(
    dims: Sequence[Dim],
    tensors: Sequence[Storage],
    device: torch.device,
    tile: tuple[int, ...],
    limits: Limits,
    grid: tuple[int, int],
    split_stride: int = 0,
) -> CudaLaunch:
    roles = tuple(dim.role for dim in dims)
    extents = by_role(roles, tile)
    share = choose_share(extents, limits)
    assert share is not None
    orders = tuple(tuple(memory_order(dims, tensor)) for tensor in ROLES_OF)
    staging = stage(roles, tile, orders, share, limits.threads)
    whole = [extent == dim.size for dim, extent in zip(dims, tile, strict=True)]
    ragged = [
        dim.role == DEPTH and dim.size % extent > 0 for dim, extent in zip(dims, tile, strict=True)
    ]
    work = (share.rows, share.columns, extents[DEPTH], share.pieces)
    constants = (*staging[:-3], staging[-3:], tile, whole, ragged, *work)
    given = f"struct Given {{ static DEVICE constexpr Plan plan() {{ return {_c(constants)}; }} }};"
    number = 2 * widened(tensors[OUT].dtype).itemsize
    held = (staging.left.size + staging.right.size) * (4 * share.pieces or number)
    at_once = 3 if share.pieces == 3 and share.rows * share.columns <= 16 else 2
    block = (staging.threads, max(held, staging.out.size * number), at_once)
    return _launch(
        f"{_CORES}\n{_TILED}\n{given}", "Given", dims, tensors, device, grid, block, split_stride
    )


def _c(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"{{{', '.join(map(_c, value))}}}"
    return str(value).lower()


def _launch(
    body: str,
    variant: str,
    dims: Sequence[Dim],
    tensors: Sequence[Storage],
    device: torch.device,
    grid: Sequence[int],
    block: tuple[int, int, int],
    extra: int,
) -> CudaLaunch:
    """``block`` has a block's threads, its shared bytes, and how many must fit a processor.

    ``extra`` is the last argument of the kernel's ``contract``.
    """
    threads, shared, at_once = block
    numbers = {"extra": extra} | {f"size{at}": dim.size for at, dim in enumerate(dims)}
    pointers, arguments, reach = [], [], max(numbers.values())
    for tensor, (name, storage) in enumerate(zip(_NAMES, tensors, strict=True)):
        strides = {f"{name}{at}": dim.strides[tensor] for at, dim in enumerate(dims)}
        numbers |= {f"{name}_part": storage.part, **strides}
        reach = max(reach, storage.part + sum(dim.size * dim.strides[tensor] for dim in dims))
        element = C_TYPES[storage.dtype]
        # The compiler would move loads that no write can reach down, past the work that hides them.
        pointers.append(f"{element}* {'__restrict__ ' * (tensor == ADDEND)}{name}")
        kind = f"Tensor<{element}, {storage.form}, {_c(storage.conj)}>"
        arguments.append(f"{kind}{{{name}, {name}_part, {_c(list(strides))}}}")
    index = "int" if 2 * reach + grid[-1] * extra < 2**31 else "long long"
    source = f"""{NUMBERS}
typedef {C_TYPES[widened(tensors[OUT].dtype)]} Wide;
typedef {index} Index;
constexpr int RANK = {len(dims)}, KEPT = {sum(dim.role != DEPTH for dim in dims)};
{_OPERANDS}
{body}
extern "C" __global__ void __launch_bounds__({threads}, {at_once}) contraction(
    {", ".join([*pointers, *(f"{index} {name}" for name in numbers)])}) {{
  const Index size[] = {_c([f"size{at}" for at in range(len(dims))])};
  contract<{variant}>({", ".join(arguments)}, size, extra);
}}"""
    fixed = list(numbers.values())
    return CudaLaunch(source, "contraction", device, grid, (threads,), fixed, shared)
