"""Collectives, DTensor and FSDP2."""

import functools
import inspect
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import make_contiguous_strides_for

from complex_tensor._compat.dispatch import OpOverload
from complex_tensor._compat.imports import when_imported
from complex_tensor._compat.patching import FSDP, TENSORS
from complex_tensor._core.operands import parts_of
from complex_tensor._core.tensor import ComplexTensor, is_planar, join_values, part_dtype_of

_TEST = "tests/distributed/test_ranks.py::test_every_scenario_passes_on_every_rank"


@TENSORS.patch("`torch.view_as_real`, as `distributed_c10d` alone sees it", test=_TEST)
def _keep_whole_for_collectives() -> None:
    """A back end would read planar memory as pairs. It gets the `ComplexTensor`, which has rules
    for collectives."""
    seen: Any = ModuleType("torch")
    seen.__getattr__ = functools.partial(getattr, torch)
    seen.view_as_real = lambda z: z if isinstance(z, ComplexTensor) else torch.view_as_real(z)
    when_imported("torch.distributed.distributed_c10d", lambda c10d: vars(c10d).update(torch=seen))


def _view_dtensor_as_real(op: OpOverload, args: Any, kwargs: Any) -> Tensor:
    (z,) = args
    local, spec, dispatcher = z._local_tensor, z._spec, z._op_dispatcher
    if not isinstance(local, ComplexTensor):
        call = dispatcher.unwrap_to_op_info(op, args, kwargs)
        dispatcher.sharding_propagator.propagate(call)
        pairs = dispatcher._dispatch_get_local_results_slow_path(op, args, call)
        return dispatcher.wrap(pairs, call.output_sharding.output_spec)
    pairs = op(local)
    strides = (*(2 * stride for stride in z.stride()), 1)
    meta = type(spec.tensor_meta)(torch.Size((*z.shape, 2)), strides, pairs.dtype)
    pairs_spec = type(spec)(spec.mesh, spec.placements, tensor_meta=meta)
    return type(z)(pairs, pairs_spec, requires_grad=False)


@TENSORS.patch("DTensor's handler for `view_as_real`", test=_TEST)
def _keep_placements() -> None:
    """Torch gathers an unevenly sharded last dim, so Adam's update of such a parameter is lost.
    Native shards keep torch's rule."""
    handler = {torch.ops.aten.view_as_real.default: _view_dtensor_as_real}
    when_imported(
        "torch.distributed.tensor._api",
        lambda module: module.DTensor._op_dispatcher._custom_op_handlers.update(handler),
    )


def _involves_ours(parameters: Any) -> bool:
    return any(isinstance(each._sharded_local_tensor, ComplexTensor) for each in parameters)


@FSDP.patch("FSDP2's `_init_mp_dtypes` and `foreach_reduce`", test=_TEST)
def _reduce_gradients_as_real() -> None:
    """FSDP2 refuses a mix of real and complex parameters, and would make native gradients. A group
    that holds a `ComplexTensor` reduces its gradients in one real buffer."""
    from torch.distributed.fsdp._fully_shard import _fsdp_param_group

    module: Any = _fsdp_param_group
    init_dtypes, reduce = module.FSDPParamGroup._init_mp_dtypes, module.foreach_reduce
    signature = inspect.signature(reduce)

    def init_dtypes_of_mix(group: Any) -> None:
        everything = group.fsdp_params
        if not _involves_ours(everything):
            return init_dtypes(group)
        for each in everything:
            each.init_dtype_attrs(each.mp_policy)
        try:
            group.fsdp_params = [each for each in everything if not each.orig_dtype.is_complex]
            init_dtypes(group)
        finally:
            group.fsdp_params = everything

    def reduce_as_real(*args: Any, **kwargs: Any) -> Any:
        call = signature.bind(*args, **kwargs)
        given = call.arguments
        parameters, gradients = given["fsdp_params"], given["unsharded_grads"]
        if not _involves_ours(parameters):
            return reduce(*args, **kwargs)
        with torch.no_grad():
            gradients[:] = (parts_of(x).movedim(0, -1) if x.is_complex() else x for x in gradients)
            dtype = parameters[0].mp_policy.reduce_dtype or functools.reduce(
                torch.promote_types, (gradient.dtype for gradient in gradients)
            )
            gradients[:] = (gradient.to(dtype) for gradient in gradients)
        given["fsdp_params"] = list(map(_RealFSDPParam, parameters))
        given["reduce_dtype"] = dtype
        if "orig_dtype" in given:
            given["orig_dtype"] = None
        return reduce(*call.args, **call.kwargs)

    module.FSDPParamGroup._init_mp_dtypes = init_dtypes_of_mix
    module.foreach_reduce = reduce_as_real


def _gradient_from_real(gradient: Tensor, shard: Tensor) -> Tensor:
    gradient = gradient.to(part_dtype_of(shard))
    if not shard.is_complex():
        return gradient
    re, im = gradient.unbind(-1)
    if isinstance(shard, ComplexTensor):
        return join_values(re, im, is_planar(shard))
    return torch.complex(re, im)


class _RealFSDPParam:
    """What FSDP2's reduction sees of a parameter: real, and with no gradient so far."""

    pin_memory = False  # the gradient is read at once, so an offload must block
    sharded_grad_dtype = None

    def __init__(self, source: Any) -> None:
        self.source = source
        pair = (2,) if source.orig_dtype.is_complex else ()
        self.sharded_size = torch.Size((*source.sharded_size, *pair))
        self.padded_sharded_param_size = torch.Size((*source.padded_sharded_param_size, *pair))
        self.contiguous_sharded_stride = make_contiguous_strides_for(self.sharded_size)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.source, name)

    @property
    def sharded_param(self) -> "_RealFSDPParam":
        return self

    def to_sharded_dtensor(self, gradient: Tensor) -> Tensor:
        shard = self.source._sharded_local_tensor
        return self.source.to_sharded_dtensor(_gradient_from_real(gradient, shard))

    @property
    def grad(self) -> None:
        return None

    @grad.setter
    def grad(self, gradient: Any) -> None:
        parameter = self.source.sharded_param
        if parameter.grad is None:
            parameter.grad = gradient
        else:
            parameter.grad._local_tensor.add_(gradient._local_tensor)
        for hook in (parameter._post_accumulate_grad_hooks or {}).values():
            hook(parameter)
