"""The insides of torch.distributed: boxed arguments, DTensor's handlers and FSDP2's reduction."""

import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._prims_common import make_contiguous_strides_for

from complex_tensor._compat.dispatch import OpOverload, overloads_of
from complex_tensor._compat.imports import when_imported
from complex_tensor._compat.wrapper import BCOMPLEX32


def collective_ops(namespace: str, names: str) -> list[OpOverload]:
    """Those of the named ops that this version of torch has."""
    packets = (getattr(getattr(torch.ops, namespace), name, None) for name in names.split())
    return [op for packet in packets if packet is not None for op in overloads_of(packet)]


def reduction_name(reduction: Any) -> str:
    """The name of a functional collective's reduction, or of a boxed ``ReduceOp``."""
    if isinstance(reduction, str):
        return reduction.lower()
    return dist.ReduceOp.RedOpType(reduction.op()).name.lower()


def is_coalescing(boxed_group: Any) -> bool:
    """Whether the group's calls are being batched, so that nobody waits for a single one."""
    return dist.ProcessGroup.unbox(boxed_group) in dist.distributed_c10d._world.pg_coalesce_state


def wait_for(tensor: Tensor) -> Tensor:
    return torch.ops._c10d_functional.wait_tensor(tensor)


@functools.cache
def allow_bfloat16_buckets() -> torch.library.Library | None:
    """Let DDP view a bfloat16 bucket as complex: torch has the dtype, but refuses that view."""
    if BCOMPLEX32 is None:
        return None
    op = torch.ops.aten.view_as_complex.default
    below = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)

    def view_as_complex(keys: Any, pairs: Tensor) -> Tensor:
        if pairs.dtype == torch.bfloat16 and pairs.shape[-1:] == (2,):
            return pairs.view(BCOMPLEX32).squeeze(-1)
        return op.redispatch(keys & below, pairs)

    library = torch.library.Library("aten", "IMPL")
    library.impl(op, view_as_complex, "BackendSelect", with_keyset=True)
    return library


def keep_placements_in_view_as_real() -> None:
    """Torch's rule gathers an unevenly sharded last dim, so that writes to the result are lost."""

    def view_as_real(op: OpOverload, args: Any, kwargs: Any) -> Tensor:
        (z,) = args
        local, spec = z._local_tensor, z._spec
        # A DTensor has no conjugate bit of its own, so torch cannot have resolved the shard's.
        pairs = op(local.clone() if local.is_conj() else local)
        strides = (*(2 * stride for stride in z.stride()), 1)
        meta = type(spec.tensor_meta)(torch.Size((*z.shape, 2)), strides, pairs.dtype)
        pairs_spec = type(spec)(spec.mesh, spec.placements, tensor_meta=meta)
        return type(z)(pairs, pairs_spec, requires_grad=False)

    def install(module: ModuleType) -> None:
        handlers = module.DTensor._op_dispatcher._custom_op_handlers
        handlers[torch.ops.aten.view_as_real.default] = view_as_real

    when_imported("torch.distributed.tensor._api", install)


def reduce_fsdp_gradients_as_real(
    is_ours: Callable[[Tensor], bool],
    to_real: Callable[[Tensor], Tensor],
    from_real: Callable[[Tensor, Tensor], Tensor],
) -> None:
    """Have FSDP2 reduce a group that holds one of our parameters in one real buffer.

    On its own it refuses a mix of real and complex parameters, and makes native gradients.
    ``from_real(gradient, shard)`` undoes ``to_real``. Other groups are left alone.
    """

    def involves_ours(parameters: Any) -> bool:
        return any(is_ours(each._sharded_local_tensor) for each in parameters)

    def install(module: ModuleType) -> None:
        init_dtypes, reduce = module.FSDPParamGroup._init_mp_dtypes, module.foreach_reduce
        signature = inspect.signature(reduce)

        def init_dtypes_of_mix(group: Any) -> None:
            everything = group.fsdp_params
            if not involves_ours(everything):
                return init_dtypes(group)
            for each in everything:
                each.init_dtype_attrs(each.mp_policy)
            group.fsdp_params = [each for each in everything if not each.orig_dtype.is_complex]
            try:
                init_dtypes(group)
            finally:
                group.fsdp_params = everything

        def reduce_as_real(*args: Any, **kwargs: Any) -> Any:
            call = signature.bind(*args, **kwargs)
            given = call.arguments
            parameters, gradients = given["fsdp_params"], given["unsharded_grads"]
            if not involves_ours(parameters):
                return reduce(*args, **kwargs)
            with torch.no_grad():
                gradients[:] = map(to_real, gradients)
                dtype = parameters[0].mp_policy.reduce_dtype or functools.reduce(
                    torch.promote_types, (gradient.dtype for gradient in gradients)
                )
                gradients[:] = (gradient.to(dtype) for gradient in gradients)
            given["fsdp_params"] = [_RealFSDPParam(each, from_real) for each in parameters]
            given["reduce_dtype"] = dtype
            if "orig_dtype" in given:
                given["orig_dtype"] = None
            return reduce(*call.args, **call.kwargs)

        module.FSDPParamGroup._init_mp_dtypes = init_dtypes_of_mix
        module.foreach_reduce = reduce_as_real  # type: ignore[attr-defined]

    when_imported("torch.distributed.fsdp._fully_shard._fsdp_param_group", install)


class _RealFSDPParam:
    """What FSDP2's reduction sees of a parameter: real, and with no gradient so far."""

    pin_memory = False  # `from_real` reads the gradient at once, so an offload must block
    sharded_grad_dtype = None

    def __init__(self, source: Any, from_real: Callable[[Tensor, Tensor], Tensor]) -> None:
        self.source, self.from_real = source, from_real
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
        return self.source.to_sharded_dtensor(self.from_real(gradient, shard))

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
