"""Introduces ``ComplexTensor`` to optimizers, gradient clipping, data loading and opt_einsum."""

from torch import Tensor

from complex_tensor._compat.einsum import contract_with_torch
from complex_tensor._compat.optimizers import before_lbfgs_flattens, step_on_real_views
from complex_tensor._compat.training import allow_foreach_by_default, collate_by_stacking
from complex_tensor._core.tensor import ComplexTensor, is_planar


def _interleave_grad(parameter: Tensor) -> None:
    if parameter.grad is not None and is_planar(parameter.grad):
        parameter.grad = ComplexTensor.from_interleaved(parameter.grad)


allow_foreach_by_default(ComplexTensor)
before_lbfgs_flattens(_interleave_grad)
collate_by_stacking(ComplexTensor)
contract_with_torch(ComplexTensor)
step_on_real_views(ComplexTensor)
