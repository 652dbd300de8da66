"""The contract of a fused op, and the way from a call to its launches or its plain definition."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.overrides import handle_torch_function

from complex_tensor._compat.autograd import bare_apply, is_transformed
from complex_tensor._compat.dispatch import OpOverload
from complex_tensor._compat.eager import (
    MODES,
    TRANSFORMS,
    function_mode_goes_first,
    has_memory,
    is_watched,
)
from complex_tensor._compat.products import autocast_off, is_any_autocast_enabled
from complex_tensor._compat.state import without_grad
from complex_tensor._core.operands import Form, as_operand, as_tensor, copy_parts, form_of
from complex_tensor._core.tensor import ComplexTensor, split
from complex_tensor._fused.casts import autocast_dtype, with_dtype
from complex_tensor._fused.custom_op import call_whole, define_ops
from complex_tensor._fused.replay import Constant, Replayer
from complex_tensor._fused.values import plain_gradients, zeros_for
from complex_tensor._kernels.paths import note_path
from complex_tensor._kernels.pointwise.operands import memory
from complex_tensor._parts.layout import Blank, Split


@dataclass(frozen=True)
class FusedOp:
    """Subclass it as a frozen dataclass, whose fields are literals or named tuples of those.

    *Tensors* are what the caller gave: tensors of any kind, numbers or None. *Operands* are the
    same with each complex tensor as a ``Split``, which may be conjugated and have any strides.
    """

    name: ClassVar[str] = "fused"
    """Tracers see ``complex_tensor::{name}`` and ``complex_tensor::{name}_backward``."""
    results: ClassVar[int] = 1
    """How many outputs the caller gets. Any further ones are for ``backward``."""
    autocasts_as: ClassVar[OpOverload | None] = None
    """Autocast gives the result the dtype that it gives this op's."""
    one_dtype: ClassVar[bool] = False
    """Whether the floating tensors and gradients are first cast to the result's dtype."""
    general: ClassVar[bool] = False
    """Whether the launches take any tensors, traced ones too, and choose kernels themselves."""
    _launches: ClassVar[bool]

    def plain(self, form: Form, *tensors: Any) -> Any:
        """The results, by differentiable torch ops."""
        raise NotImplementedError

    def fits(self, *operands: Any) -> bool:
        """Whether ``forward`` applies to this device and these sizes, which may be symbolic."""
        return False

    def fake(self, form: Form, *operands: Any) -> Sequence[Blank | None]:
        """What ``forward`` returns."""
        raise NotImplementedError

    def forward(self, form: Form, *operands: Any) -> Sequence[Any]:
        """The outputs as operands, in new memory."""
        raise NotImplementedError

    def backward(self, wanted: Sequence[Any], grads: Sequence[Any], *saved: Any) -> Sequence[Any]:
        """For each operand, a gradient like its ``Blank`` in ``wanted``, or None if that is None.

        ``saved`` is the operands and then the outputs, with None for tensors not in ``reads``.
        """
        raise NotImplementedError

    def form(self, *tensors: Any) -> Form:
        """Restate this if only some operands decide the result's dtype."""
        return form_of(tensors)

    def reads(self, needed: Sequence[bool], outputs: int) -> Collection[int] | None:
        """The positions in ``saved`` that the needed gradients depend on; None to use ``plain``.

        By default: the operands, and the outputs that are not results.
        """
        if type(self).backward is FusedOp.backward:
            return None
        return [*range(len(needed)), *range(len(needed) + self.results, len(needed) + outputs)]

    def stays_whole(self, *operands: Any) -> bool:
        """Whether a mode or tracer gets the custom op, and not ``plain``. Export never does."""
        return True

    def __init_subclass__(cls) -> None:
        cls._launches = cls.forward is not FusedOp.forward
        define_ops(cls.name)

    def __call__(self, *tensors: Any) -> Any:
        """The result, or a tuple of them, with every kind of derivative."""
        if function_mode_goes_first():
            return handle_torch_function(FusedOp.__call__, (), self, *tensors)
        call = _bindings.call(self, self._bind, tensors)
        if not (call.casts or is_any_autocast_enabled()):
            return call.run(tensors)
        with autocast_off():
            return call.run(with_dtype(tensors, call.form.dtype) if call.casts else tensors)

    def takes(self, *tensors: Any) -> bool:
        """Whether a call with these tensors would now run ``forward``."""
        return _bindings.call(self, self._bind, tensors).inputs is not None

    def below_autograd(self, *tensors: Any) -> Any:
        """The call for an aten rule or a graph rewrite, whose derivative is already seen to."""
        return without_grad(self, *tensors)

    def launch(self, form: Form, *operands: Any) -> Sequence[Any]:
        """``forward`` on operands that fit, as the custom op where a tracer gets that."""
        if is_watched(MODES) and self._is_whole(operands):
            return call_whole(self, "forward", self.fake(form, *operands), form, *operands)
        return self.forward(form, *operands)

    def _is_whole(self, operands: Sequence[Any]) -> bool:
        return not torch.compiler.is_exporting() and self.stays_whole(*operands)

    def _can_read(self, operands: Sequence[Any]) -> bool:
        memories = [memory(x) for x in operands if isinstance(x, Split | Tensor)]
        return self.general or (
            all(x.device == memories[0].device for x in memories)
            and (is_watched(MODES) or all(map(has_memory, memories)))
        )

    def _bind(self, *tensors: Any) -> _Call:
        form, given = self.form(*tensors), [x for x in tensors if isinstance(x, Tensor)]
        if self.autocasts_as is not None:
            form = form._replace(dtype=autocast_dtype(self.autocasts_as, given) or form.dtype)
        casts = self.one_dtype and any(form_of((x,)).dtype != form.dtype for x in given)
        call = _Call(self, form, casts)
        if not self._launches or is_watched(TRANSFORMS) or any(map(_is_foreign, given)):
            return call
        operands: list[Any] = list(map(as_operand, tensors))
        watched_in_parts = is_watched(MODES) and not self._is_whole(operands)
        if not watched_in_parts and self._can_read(operands) and self.fits(*operands):
            call.outputs = len(self.fake(form, *operands))
            call.inputs = [
                (
                    Blank.like(operand, form.dtype if casts else None),
                    casts or type(x) is ComplexTensor,
                )
                if isinstance(x, Tensor)
                else None
                for x, operand in zip(tensors, operands, strict=True)
            ]
        return call


class _Call(Constant):
    """An op with what follows from the signature of its tensors."""

    def __init__(self, op: FusedOp, form: Form, casts: bool) -> None:
        self.op, self.form, self.casts = op, form, casts
        self.inputs: Any = None
        """Each tensor's gradient, and whether it is a ``ComplexTensor``; None to run ``plain``."""
        self.outputs = 0
        self.replayer = Replayer()

    def run(self, tensors: Sequence[Any]) -> Any:
        op = self.op
        if self.inputs is not None:
            needed = [isinstance(x, Tensor) and x.requires_grad for x in tensors]
            if not (torch.is_grad_enabled() and any(needed)):
                return self.results(self.launch(tensors))
            if (reads := op.reads(needed, self.outputs)) is not None:
                return _apply_launched((self, reads), *tensors)
        if op._launches:
            note_path("torch")
        return op.plain(self.form, *tensors)

    def launch(self, tensors: Sequence[Any]) -> Any:
        # This object comes back only for its own signature, which so needs no second look-up.
        return self.replayer.call_again(self.forward, tensors)

    def results(self, outputs: Sequence[Any]) -> Any:
        return outputs[0] if self.op.results == 1 else tuple(outputs[: self.op.results])

    def forward(self, *tensors: Any) -> list[Any]:
        outputs = self.op.launch(self.form, *map(as_operand, tensors))
        return [as_tensor(x, self.form.subclass) for x in outputs]

    def backward(self, needed: Sequence[bool], grads: Any, saved: Any) -> list[Any] | None:
        op, seeds, operands = self.op, list(map(as_operand, grads)), list(map(as_operand, saved))
        if any(map(_is_foreign, grads)) or not op._can_read([*seeds, *operands]):
            return None
        wanted = [each[0] if need else None for each, need in zip(self.inputs, needed, strict=True)]
        if is_watched(MODES) and not op.general:
            results: Sequence[Any] = call_whole(op, "backward", wanted, wanted, seeds, *operands)
        else:
            results = op.backward(wanted, seeds, *operands)

        def gradient(result: Any, subclass: bool) -> Tensor:
            if result is not seeds[0]:
                return as_tensor(result, subclass)
            if not grads[0].is_complex() or subclass == (type(grads[0]) is ComplexTensor):
                return grads[0]
            return as_tensor(Split(copy_parts(split(grads[0]), False), False), subclass)

        triples = zip(results, self.inputs, needed, strict=True)
        return [gradient(result, each[1]) if need else None for result, each, need in triples]


def _is_foreign(x: Tensor) -> bool:
    """Whether ``x`` holds its values in a way that only its own class knows."""
    if type(x) is ComplexTensor:
        return False
    return hasattr(x, "__tensor_flatten__") or is_transformed(x) or x.layout != torch.strided


class _Launched(torch.autograd.Function):
    """The launches in both passes. Derivatives of the gradient are those of ``plain``."""

    @staticmethod
    def forward(ctx: Any, bound: tuple[_Call, Collection[int]], *tensors: Any) -> Any:
        call, reads = bound
        outputs = call.launch(tensors)
        values = (*tensors, *outputs)
        ctx.call, ctx.numbers = call, [None if isinstance(x, Tensor) else x for x in values]
        ctx.save_for_backward(
            *[x if i in reads and isinstance(x, Tensor) else None for i, x in enumerate(values)]
        )
        return call.results(outputs)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Tensor | None, ...]:
        call, needed = ctx.call, ctx.needs_input_grad[1:]
        saved = [n if x is None else x for x, n in zip(ctx.saved_tensors, ctx.numbers, strict=True)]
        with autocast_off():
            if call.op.one_dtype:
                grads = with_dtype(grads, call.form.dtype)
            if not (torch.is_grad_enabled() or is_watched(TRANSFORMS)):
                results = call.replayer.call(needed, partial(call.backward, needed), (grads, saved))
                if results is not None:
                    return None, *results
            # The needed gradients do not depend on what was not saved, so zeros can stand in.
            tensors = [
                zeros_for(each[0], each[1], grads[0].device) if x is None and each else x
                for x, each in zip(saved, call.inputs, strict=False)
            ]
            return None, *plain_gradients(partial(call.op.plain, call.form), tensors, needed, grads)


_apply_launched = bare_apply(_Launched)
_bindings = Replayer(below_autograd=True)
