"""The ops that fused optimizers, clipping and initialisers need, which native tensors lack."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.autograd import bump_versions
from complex_tensor._compat.dispatch import OpOverload, as_rule, intercept, overloads_of, schema_of
from complex_tensor._core.operands import parts_of
from complex_tensor._core.rule_table import Rule, add_rule, implementations
from complex_tensor._core.tensor import ComplexTensor, is_planar, part_dtype_of, split, wrap
from complex_tensor._parts.layout import dim_order
from complex_tensor._rules.writes import write

aten = torch.ops.aten


def _fused_step(op: OpOverload, *args: Any, **options: Any) -> None:
    """One real call for each part dtype. Its kernel needs a parameter's tensors to lie alike."""
    parameters, names = args[0], [each.name for each in schema_of(op).arguments]
    for dtype in dict.fromkeys(map(part_dtype_of, parameters)):
        chosen = [i for i, x in enumerate(parameters) if part_dtype_of(x) == dtype]
        write_backs: list[Callable[[], Any]] = []
        lists = [
            [
                tensors[i]
                if name == "state_steps"
                else _laid_as(tensors[i], parameters[i], write_backs)
                for i in (chosen if tensors else ())
            ]
            for name, tensors in zip(names, args, strict=False)
        ]
        op(*lists, **options)
        for write_back in write_backs:
            write_back()
    bump_versions(parameters)


def _laid_as(z: Tensor, parameter: Tensor, write_backs: list[Callable[[], Any]]) -> Tensor:
    """Contiguous parts of ``z``, with dims in the order of the parameter's memory."""
    order = dim_order(split(parameter).parts.stride())
    parts = parts_of(z).permute(order)
    if z.is_conj() or z.is_neg() or not parts.is_contiguous():
        parts = parts.contiguous()
        values = parts.permute([order.index(dim) for dim in range(len(order))])
        write_backs.append(partial(write, z, wrap(values, order[-1] != 0 or is_planar(parameter))))
    return parts


for _packet in (aten._fused_adam_, aten._fused_adamw_, aten._fused_sgd_):
    for _op in overloads_of(_packet):
        add_rule(Rule(_op, "foreach", partial(_fused_step, _op)))


def _clip(op: OpOverload, proceed: Callable[..., Any], target: Any, *bounds: Any) -> Any:
    """With gradients off, as in ``clip_grad_value_``, an in-place clamp bounds each part."""
    if torch.is_grad_enabled():
        return proceed(target, *bounds)
    return as_rule(_clip_parts)(op, target, *bounds)


def _clip_parts(op: OpOverload, target: Any, *bounds: Any) -> Any:
    if isinstance(target, Tensor):
        op(target.real, *bounds), op(target.imag, *bounds)
        return target
    parts = [(x.real, x.imag) if isinstance(x, ComplexTensor) else (x,) for x in target]
    return op([part for each in parts for part in each], *bounds)


for _op in (aten.clamp_.default, aten._foreach_clamp_min_.Scalar, aten._foreach_clamp_max_.Scalar):
    # Below autograd, where a DTensor's shards arrive too. A user's rule for `clamp` replaces it.
    implementations[_op] = partial(_clip, _op, implementations[_op])


@intercept(aten.sign.default)
def _sign_of_real_values(proceed: Callable[..., Tensor], z: ComplexTensor) -> Tensor:
    """``nn.init.orthogonal_`` takes the signs of the diagonal of QR's ``R``, which is real."""
    is_real = not z.requires_grad and type(z._parts) is Tensor and (z.is_meta or not z.imag.any())
    return z.sgn() if is_real else proceed(z)
