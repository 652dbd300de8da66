"""Launch a CUDA C kernel that does the same work for each entry of a batch, on any strides."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from complex_tensor._kernels.nvrtc import C_TYPES, NUMBERS, CudaLaunch
from complex_tensor._kernels.paths import note_path
from complex_tensor._kernels.pointwise.operands import memory
from complex_tensor._parts.layout import Split

_HEADER = Path(__file__).with_name("strided.cuh").read_text()


def launch_strided(
    path: Path,
    constants: Mapping[str, int | str],
    operands: Mapping[str, Split | Tensor | None],
    batch: Sequence[int],
    integers: Mapping[str, int],
    blocks: int,
    shared: int = 0,
) -> None:
    """Run the kernel that is named as its file is, in blocks of ``constants["THREADS"]``.

    Each operand has dims that broadcast to ``batch``, and then two more. The kernel takes a pointer
    for each and then ``Integers``, and ``VIEW(name)`` joins the two. See ``strided.cuh``. The
    headers beside the file come before it, and ``shared`` counts bytes of dynamic shared memory.
    """
    memories = [x if x is None else memory(x) for x in operands.values()]
    strides = [_strides(x, len(batch) + 2) for x in operands.values()]
    sizes, dims = _merged(batch, strides)
    fixed = [*integers.values(), *sizes]
    for each in strides:
        fixed += [each[0], *each[-2:], *(0 if dim is None else each[1 + dim] for dim in dims)]
    kinds = tuple(zip(operands, map(_view_type, operands.values(), strides), strict=True))
    source = _source(path, tuple(constants.items()), kinds, tuple(integers), len(sizes))
    device = next(x.device for x in memories if x is not None)
    note_path("cuda")
    block = (int(constants["THREADS"]),)
    CudaLaunch(source, path.stem, device, (blocks,), block, fixed, shared)(memories)


def viewed(x: Split | Tensor | None, view: Callable[[Tensor], Tensor]) -> Any:
    """A ``view`` of an operand's memory, which must count dims from the end."""
    if isinstance(x, Split):
        return x._replace(parts=view(x.parts))
    return None if x is None else view(x)


def _strides(x: Split | Tensor | None, rank: int) -> list[int]:
    """The distance between the parts, and then the strides, with zero where ``x`` broadcasts."""
    if x is None:
        return [0] * (1 + rank)
    pairs = zip(memory(x).shape, memory(x).stride(), strict=True)
    steps = [0 if size == 1 else step for size, step in pairs]
    part = steps.pop(0) if isinstance(x, Split) else 0
    return [part, *[0] * (rank - len(steps)), *steps]


def _merged(batch: Sequence[int], strides: Sequence[Sequence[int]]) -> tuple[list[int], list[Any]]:
    """The fewest sizes that cover the batch, innermost first, and the dims that they step by."""
    sizes: list[int] = []
    dims: list[int] = []
    for dim in reversed(range(len(batch))):
        if batch[dim] == 1:
            continue
        if dims and all(each[1 + dim] == each[1 + dims[-1]] * sizes[-1] for each in strides):
            sizes[-1] *= batch[dim]
        else:
            sizes.append(batch[dim])
            dims.append(dim)
    return sizes or [1], dims or [None]


def _view_type(x: Split | Tensor | None, strides: Sequence[int]) -> str:
    if x is None:
        return "View<float, NONE>"
    if isinstance(x, Tensor):
        return f"View<{C_TYPES.get(x.dtype, 'int')}, REAL>"
    part, *steps = strides
    aligned = x.parts.data_ptr() % (2 * x.parts.element_size()) == 0
    parts = "PAIRED" if part == 1 and aligned and all(x % 2 == 0 for x in steps) else "SEPARATE"
    return f"View<{C_TYPES[x.parts.dtype]}, {parts}, {x.conj:d}, {0 < steps[-1] < steps[-2]:d}>"


@functools.lru_cache(maxsize=1024)
def _source(path: Path, constants: Any, kinds: Any, integers: Sequence[str], rank: int) -> str:
    return "\n".join(
        [
            NUMBERS,
            f"constexpr int RANK = {rank};",
            _HEADER,
            *(f"#define {name} {x if isinstance(x, str) else int(x)}" for name, x in constants),
            *(f"typedef {kind} {name}_view;" for name, kind in kinds),
            f"struct Integers {{ long long {', '.join(integers)}, batch[RANK];",
            f"  Strides {', '.join(name for name, _ in kinds)}; }};",
            *(file.read_text() for file in (*sorted(path.parent.glob("*.cuh")), path)),
        ]
    )
