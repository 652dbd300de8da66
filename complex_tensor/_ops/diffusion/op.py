"""Call a fusion on tensors of any kind: eagerly, under autograd, and under tracers."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.autograd import is_transformed, needs_autograd
from complex_tensor._compat.eager import dispatch_mode_count
from complex_tensor._compat.wrapper import shares_storage
from complex_tensor._core.tensor import ComplexTensor, join, part_dtype_of, split, wrap
from complex_tensor._formulas.pair import Pair, Value
from complex_tensor._fused.replay import Replayer
from complex_tensor._kernels.constants import constant
from complex_tensor._kernels.paths import note_path
from complex_tensor._kernels.pointwise import Operand, Result, evaluate, evaluate_sums
from complex_tensor._kernels.pointwise.operands import memory
from complex_tensor._kernels.pointwise.torch_plans import load
from complex_tensor._ops.diffusion.fusion import (
    Binding,
    Fusion,
    Kind,
    bind,
    compute,
    gradient_formula,
)
from complex_tensor._ops.diffusion.traced import compute_opaquely
from complex_tensor._parts.dtypes import PART_DTYPE
from complex_tensor._parts.layout import Split

_OWN_TYPES = (Tensor, torch.nn.Parameter, ComplexTensor)
_replay = Replayer()


def run(fusion: Fusion, operands: Sequence[Any], dtype: torch.dtype | None = None) -> list[Tensor]:
    """The results for checked operands, whose first is a tensor. ``dtype`` overrides promotion."""
    if needs_autograd():
        # Asked without tensors, that means forward mode or torch.func, which hides the subclass.
        inner = [torch.func.debug_unwrap(x) if isinstance(x, Tensor) else x for x in operands]
        return _by_torch_ops(_bind(fusion, inner, dtype), operands, _has_subclass(inner))
    binding = _bind(fusion, operands, dtype)
    subclass = foreign = needs_grad = False
    for x in operands:
        if isinstance(x, Tensor):
            kind = type(x)
            subclass |= kind is ComplexTensor
            foreign |= kind not in _OWN_TYPES and hasattr(x, "__tensor_flatten__")
            needs_grad |= x.requires_grad
    if foreign or (dispatch_mode_count() and torch.compiler.is_exporting()):
        return _by_torch_ops(binding, operands, subclass)
    if not (needs_grad and torch.is_grad_enabled()):
        return _forward(binding, operands, subclass)
    if all(i in fusion.reads or not _wants_grad(x) for i, x in enumerate(operands)):
        return [_Fused.apply(binding, subclass, *operands)]
    return _by_torch_ops(binding, operands, subclass)


def run_into(
    out: Tensor | None,
    fusion: Fusion,
    operands: Sequence[Any],
    dtype: torch.dtype | None = None,
    name: str = "out",
) -> Tensor:
    """``run`` for one result, written to ``out`` if there is one. Its shape has been checked."""
    if out is None:
        return run(fusion, operands, dtype)[0]
    tensors = [out, *(x for x in operands if isinstance(x, Tensor))]
    if (
        not dispatch_mode_count()
        and not needs_autograd(*tensors)
        and all(type(x) in _OWN_TYPES for x in tensors)
        and (torch.is_inference_mode_enabled() or not out.is_inference())
    ):
        binding = _bind(fusion, operands, dtype)
        _check_out_dtype(name, out, binding.dtype, binding.is_complex)
        sources, target = [_memory_of(x) for x in operands], _memory_of(out)
        if not any(_overlaps_in_part(source, target) for source in sources):
            evaluate(binding.formula, sources, binding.wide, binding.planar, [target])
            torch.autograd.graph.increment_version(out)
            return out
    # The backward pass may need the value that the write replaces.
    (result,) = run(fusion, [x.clone() if x is out else x for x in operands], dtype)
    _check_out_dtype(name, out, visible_part_dtype(result), result.is_complex())
    return out.copy_(result)


def constant_beside(x: Tensor, key: Hashable, make: Callable[[], Tensor]) -> Tensor:
    """``make()``, as an operand that goes with ``x``. On a GPU it is made once for a ``key``."""
    return constant(key, make, x._parts if type(x) is ComplexTensor else x)


def _check_out_dtype(name: str, out: Tensor, dtype: torch.dtype, is_complex: bool) -> None:
    own = visible_part_dtype(out)
    if own != dtype or out.is_complex() != is_complex:
        found, wanted = (
            f"complex with {part} parts" if paired else str(part)
            for part, paired in ((own, out.is_complex()), (dtype, is_complex))
        )
        raise TypeError(f"{name} is {found}, but the result is {wanted}")


def visible_part_dtype(x: Tensor) -> torch.dtype:
    """``part_dtype_of``, also through the wrappers of torch.func."""
    return part_dtype_of(torch.func.debug_unwrap(x))


def _kind_of(x: Any) -> tuple[Any, ...]:
    """The fields of a ``Kind``; a plain tuple is quicker to make."""
    if type(x) is ComplexTensor:
        return x._parts.dtype, True, x._planar, x.ndim > 0
    if isinstance(x, Tensor):
        dtype = x.dtype
        return PART_DTYPE.get(dtype, dtype), dtype.is_complex, False, x.ndim > 0
    return None, isinstance(x, complex), False, False


def _bind(fusion: Fusion, operands: Sequence[Any], dtype: torch.dtype | None) -> Binding:
    kinds, on_cpu = tuple(map(_kind_of, operands)), operands[0].is_cpu
    binding = bind(fusion, kinds, dtype, on_cpu)
    if (
        binding.is_complex
        and binding.dtype == torch.bfloat16
        and not (fusion.pairs or _has_subclass(operands))
    ):
        # A native complex tensor cannot hold bfloat16 parts.
        return bind(fusion, kinds, torch.float32, on_cpu)
    return binding


def _has_subclass(operands: Sequence[Any]) -> bool:
    return ComplexTensor in map(type, operands)


def _wants_grad(x: Any) -> bool:
    return isinstance(x, Tensor) and x.requires_grad


def _memory_of(x: Any, pairs: bool = False) -> Any:
    if pairs:
        return Split(x.unflatten(-1, (x.shape[-1] // 2, 2)).movedim(-1, 0), False)
    return split(x) if isinstance(x, Tensor) and x.dtype.is_complex else x


def _tensor_of(result: Result, subclass: bool, pairs: bool = False) -> Tensor:
    if not isinstance(result, Split):
        return result
    if subclass and not pairs:
        return wrap(*result)
    # Autograd forbids writes to a view that a Function returns, and `detach` hides that it is one.
    adjacent = result.parts.movedim(0, -1)
    return (adjacent.flatten(-2) if pairs else torch.view_as_complex(adjacent)).detach()


def _overlaps_in_part(source: Operand, target: Result) -> bool:
    if not isinstance(source, Split | Tensor) or not shares_storage(memory(source), memory(target)):
        return False
    a, b = memory(source), memory(target)
    same_kind = isinstance(source, Split) == isinstance(target, Split) and a.dtype == b.dtype
    if same_kind and (a.data_ptr(), a.shape, a.stride()) == (b.data_ptr(), b.shape, b.stride()):
        return False
    return a.data_ptr() <= _last_address(b) and b.data_ptr() <= _last_address(a)


def _last_address(x: Tensor) -> int:
    reach = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
    return x.data_ptr() + (reach + 1) * x.element_size() - 1


def _forward(binding: Binding, operands: Sequence[Any], subclass: bool) -> list[Any]:
    calculate: Any = compute_opaquely if dispatch_mode_count() else compute
    if not binding.is_complex:
        return calculate(binding, operands)
    pairs = binding.fusion.pairs
    sources = [_memory_of(operands[0], pairs), *map(_memory_of, operands[1:])]
    return [_tensor_of(result, subclass, pairs) for result in calculate(binding, sources)]


def _value_of(x: Any, dtype: torch.dtype, device: torch.device, pairs: bool = False) -> Value:
    """An operand as a formula takes it. Differentiable."""
    if not isinstance(x, Tensor):
        return load(x, dtype, device)
    if pairs:
        x = x.reshape(*x.shape[:-1], x.shape[-1] // 2, 2)
    elif x.is_complex():
        x = torch.view_as_real(x.resolve_conj())
    else:
        return x.to(dtype)
    return Pair(*x.to(dtype).unbind(-1))


def _from_value(value: Value, kind: Kind, subclass: bool, pairs: bool = False) -> Tensor:
    """A formula's result as a tensor. Differentiable."""
    if not isinstance(value, Pair):
        return value.to(kind.dtype)
    re, im = value.re.to(kind.dtype), value.im.to(kind.dtype)
    if re.shape != im.shape:
        re, im = torch.broadcast_tensors(re, im)
    if pairs:
        return torch.stack((re, im), -1).reshape(*re.shape[:-1], 2 * re.shape[-1])
    return join(re, im, kind.planar) if subclass else torch.complex(re, im)


def _by_torch_ops(binding: Binding, operands: Sequence[Any], subclass: bool) -> list[Tensor]:
    """The same values as the kernel's, by ops that every transform knows."""
    note_path("torch")
    fusion, device = binding.fusion, operands[0].device
    values = binding.formula(
        *(
            _value_of(x, binding.wide, device, fusion.pairs and not i)
            for i, x in enumerate(operands)
        )
    )
    kind = Kind(binding.dtype, binding.is_complex, binding.planar)
    results = [_from_value(value, kind, subclass, fusion.pairs) for value in values]
    if fusion.joined:
        return [torch.cat(results, -1)]
    return [result.contiguous() for result in results] if fusion.contiguous else results


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, binding: Binding, subclass: bool, *operands: Any) -> Tensor:
        wanted = [i for i, needed in enumerate(ctx.needs_input_grad[2:]) if needed]
        reads = {read for position in wanted for read in binding.fusion.reads[position]}
        ctx.binding = binding
        ctx.inputs = {i: (operands[i].shape, type(operands[i]) is ComplexTensor) for i in wanted}
        ctx.numbers = [None if isinstance(x, Tensor) else x for x in operands]
        ctx.save_for_backward(
            *(x if i in reads and isinstance(x, Tensor) else None for i, x in enumerate(operands))
        )
        forward = partial(_forward, binding)
        return _replay(binding.formula, forward, operands, subclass)[0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        binding, fusion = ctx.binding, ctx.binding.fusion
        operands = [
            n if x is None else x for x, n in zip(ctx.saved_tensors, ctx.numbers, strict=True)
        ]
        gradients: dict[int, Tensor] = {}
        for position, (shape, subclass) in ctx.inputs.items():
            if (
                fusion.gradients[fusion.parameters[position]] is unchanged
                and _kind_of(grad)[:2] == binding.kinds[position][:2]
                and (type(grad) is ComplexTensor) == subclass
                and grad.shape == shape
            ):
                gradients[position] = grad
        inputs = {i: described for i, described in ctx.inputs.items() if i not in gradients}
        if inputs:
            settings = (binding.formula, *inputs.items())
            results = _replay(settings, partial(_gradients, binding, inputs), grad, operands)
            gradients.update(zip(inputs, results, strict=True))
        return None, None, *map(gradients.get, range(len(operands)))


def unchanged(grad: Value) -> Value:
    """The gradient of a term of a sum."""
    return grad


def _gradients(
    binding: Binding, inputs: dict[int, tuple[Any, bool]], grad: Tensor, operands: Sequence[Any]
) -> list[Tensor]:
    fusion, wide = binding.fusion, binding.wide
    formula, reads = gradient_formula(binding, tuple(inputs))
    half = grad.shape[-1] // 2 if fusion.joined else 0
    grads = [grad.narrow(-1, 0, half), grad.narrow(-1, half, half)] if fusion.joined else [grad]
    sources = [(x, fusion.pairs) for x in grads]
    sources += [(operands[i], fusion.pairs and not i) for i in reads]
    kinds = [binding.kinds[i] for i in inputs]
    forms = [(subclass, fusion.pairs and not i) for i, (_, subclass) in inputs.items()]
    shapes = [
        (*shape[:-1], shape[-1] // 2) if pairs else tuple(shape)
        for (shape, _), (_, pairs) in zip(inputs.values(), forms, strict=True)
    ]
    if torch.is_grad_enabled() or needs_autograd() or is_transformed(grad):
        values = formula(*(_value_of(x, wide, grad.device, pairs) for x, pairs in sources))
        results = [
            _from_value(_summed(value, shape), kind, *form)
            for value, shape, kind, form in zip(values, shapes, kinds, forms, strict=True)
        ]
    else:
        planar = all(kind.planar for kind in kinds if kind.is_complex)
        dtypes: Any = tuple(kind.dtype for kind in kinds)
        memories = [_memory_of(*source) for source in sources]
        sums = evaluate_sums(formula, memories, wide, planar, shapes, dtypes)
        results = [_tensor_of(total, *form) for total, form in zip(sums, forms, strict=True)]
    return results


def _summed(value: Value, shape: Sequence[int]) -> Value:
    if isinstance(value, Pair):
        return Pair(value.re.sum_to_size(shape), value.im.sum_to_size(shape))
    return value.sum_to_size(shape)
