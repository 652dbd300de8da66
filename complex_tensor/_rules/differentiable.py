"""The derivatives of users' rules.

A rule runs below autograd. So a call that has to be differentiated is caught above it, and is run
as the real ops that the rule stands for, which autograd follows in every mode.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.autograd import in_transform, needs_autograd
from complex_tensor._compat.dispatch import (
    INTERCEPTORS,
    OpOverload,
    tensors_in,
    tree_map,
)
from complex_tensor._compat.eager import MODES, has_memory, is_watched
from complex_tensor._compat.ops import backend_kernel, lacks_derivative
from complex_tensor._compat.transforms import TRANSFORM_INTERCEPTORS, holds_ours
from complex_tensor._core.operands import Form, form_of, is_complex, requested_part_dtype
from complex_tensor._core.rule_table import Implementation, Rule, rule_table
from complex_tensor._formulas.pair import Pair
from complex_tensor._fused.values import from_value, to_value
from complex_tensor._parts.dtypes import widened
from complex_tensor._rules.variants import in_place_overloads

_definitions: dict[str, tuple[OpOverload, Rule, Implementation]] = {}
"""By the op's name, since a notebook cell may define the op itself anew."""


def differentiate_linear(op: OpOverload) -> None:
    _define(op, partial(_linear, _on_real_tensors(op)))


def differentiate_bilinear(op: OpOverload) -> None:
    _define(op, partial(_bilinear, op, _on_real_tensors(op, degree=2)))


def differentiate_pointwise(op: OpOverload, choose: Callable[..., Any]) -> None:
    """``choose`` takes the op's arguments, and gives its formula and the operands of that."""
    _define(op, partial(_pointwise, choose))


def _define(op: OpOverload, plain: Implementation) -> None:
    variants: dict[OpOverload, Implementation] = {
        each: partial(_in_place, plain) for each in in_place_overloads(op)
    }
    for each, function in {op: plain, **variants}.items():
        if each.name() not in _definitions:
            INTERCEPTORS.add(each, partial(_choose, each.name()))
            TRANSFORM_INTERCEPTORS.add(each, partial(_choose, each.name()))
        _definitions[each.name()] = op, rule_table()[op], function


def _choose(name: str, proceed: Implementation, /, *args: Any, **kwargs: Any) -> Any:
    op, rule, plain = _definitions[name]
    tensors = tensors_in(args, kwargs)
    if not (rule_table().get(op) is rule and holds_ours(tensors) and needs_autograd(*tensors)):
        return proceed(*args, **kwargs)
    # The other families differentiate the op on real tensors, and so also use what it declares.
    declared = rule.family == "pointwise" and op.namespace != "aten" and not lacks_derivative(op)
    return (proceed if declared else plain)(*args, **kwargs)


def _in_place(plain: Implementation, target: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
    result = plain(target.clone(), *args, **kwargs)
    if result.shape != target.shape or not torch.can_cast(result.dtype, target.dtype):
        raise RuntimeError(
            f"a {result.dtype} result of shape {list(result.shape)} cannot be written to a "
            f"{target.dtype} tensor of shape {list(target.shape)}"
        )
    return target.copy_(result)


def _pointwise(choose: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Tensor:
    formula, operands = choose(*args, **kwargs)
    tensors = tensors_in(operands)
    form, device = form_of(tensors), max(tensors, key=Tensor.dim).device
    shape = torch.broadcast_shapes(*(x.shape for x in tensors))

    def value(x: Any) -> Any:
        if isinstance(x, Tensor):
            return to_value(x.to(device), form.dtype)
        if isinstance(x, complex):
            return Pair(value(x.real), value(x.imag))
        return torch.scalar_tensor(x, dtype=widened(form.dtype), device=device)

    result = tree_map(lambda x: x.expand(shape), formula(*map(value, operands)))
    is_mask = isinstance(result, Tensor) and result.dtype == torch.bool
    return result if is_mask else from_value(result, form)


def _linear(op: Implementation, /, *args: Any, **kwargs: Any) -> Any:
    tensors = tensors_in(args, kwargs)
    form = form_of(tensors)
    if kwargs.get("dtype") is not None:
        dtype = requested_part_dtype(kwargs["dtype"], next(filter(is_complex, tensors)))
        if dtype is None:
            return op(*tree_map(lambda x: x.real if is_complex(x) else x, args), **kwargs)
        kwargs["dtype"], form = dtype, form._replace(dtype=dtype)

    def part(index: int, x: Any) -> Any:
        if isinstance(x, Tensor) and x.is_floating_point():
            return (torch.zeros_like(x) if index else x).to(form.dtype)
        return _parts(x, form.dtype)[index] if is_complex(x) or isinstance(x, complex) else x

    calls = (tree_map(partial(part, index), (args, kwargs)) for index in (0, 1))
    re, im = (op(*real_args, **real_kwargs) for real_args, real_kwargs in calls)
    return tree_map(partial(_joined, form), re, im)


def _bilinear(
    op: OpOverload, real_op: Implementation, z: Any, w: Any, /, *args: Any, **kwargs: Any
) -> Tensor:
    if any(map(is_complex, tensors_in(args, kwargs))):
        raise TypeError(f"only the first two arguments of {op} may be complex tensors")
    form = form_of(tensors_in(z, w))
    left, right = (_parts(x, widened(form.dtype)) for x in (z, w))
    terms = [real_op(x, y, *args, **kwargs) for x in left for y in right]
    if len(terms) == 4:
        terms = [terms[0] - terms[3], terms[1] + terms[2]]
    return _joined(form, *terms)


def _parts(x: Any, dtype: torch.dtype) -> Sequence[Any]:
    if not isinstance(x, Tensor):
        return (x.real, x.imag) if isinstance(x, complex) else (x,)
    return [part.to(dtype) for part in (to_value(x, dtype) if x.is_complex() else (x,))]


def _joined(form: Form, re: Tensor, im: Tensor) -> Tensor:
    return from_value(Pair(re, im), form)


def _on_real_tensors(op: OpOverload, degree: int = 1) -> Implementation:
    """``op``, or if that has no derivative, its kernel where autograd can follow the ops in it."""
    verified = False

    def call(*args: Any, **kwargs: Any) -> Any:
        nonlocal verified
        if not lacks_derivative(op):
            return op(*args, **kwargs)
        tensors = tensors_in(args, kwargs)
        kernel = backend_kernel(op, tensors[0].device)
        if (
            not verified
            and not (is_watched(MODES) or in_transform())
            and all(map(has_memory, tensors))
        ):
            _verify(op, kernel, degree, args, kwargs)
            verified = True
        return kernel(*args, **kwargs)

    return call


@torch.enable_grad()
def _verify(op: OpOverload, kernel: Implementation, degree: int, args: Any, kwargs: Any) -> None:
    """Part of a kernel may be hidden from autograd. Then ``Σ x·∂f/∂x = degree·f`` fails."""
    generator, inputs = torch.Generator().manual_seed(0), []

    def noise(x: Tensor) -> Tensor:
        return torch.randn(x.shape, generator=generator, device="cpu").to(x)

    def varied(x: Any) -> Any:
        if not (isinstance(x, Tensor) and x.is_floating_point()):
            return x
        inputs.append(noise(x).requires_grad_())
        return inputs[-1]

    if degree == 1:
        args, kwargs = tree_map(varied, (args, kwargs))
    else:
        args, degree = (*map(varied, args[:2]), *args[2:]), len(inputs)
    message = (
        f"{op} has no derivative, and autograd cannot follow its kernel, or that is not linear; "
        "give it its derivative for real tensors, with torch.library.register_autograd"
    )
    try:
        outputs = tensors_in(kernel(*args, **kwargs))
        seeds = [y.detach() for y in outputs]
        grads = torch.autograd.grad(outputs, inputs, seeds, materialize_grads=True)
    except RuntimeError as error:
        raise RuntimeError(message) from error
    found = sum((x.double() * g).sum().item() for x, g in zip(inputs, grads, strict=True))
    expected = degree * sum(y.double().square().sum().item() for y in seeds)
    if abs(found - expected) > max(1e-3, 4 * torch.finfo(inputs[0].dtype).eps) * expected:
        raise RuntimeError(message)
