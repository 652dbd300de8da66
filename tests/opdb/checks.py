"""The comparisons. Each runs one call on native tensors and on ours, and raises if they differ."""

import traceback
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

import torch
from functorch.compile import aot_function, nop
from torch.autograd import forward_ad

from complex_tensor import ComplexTensor, ComplexTensorMode, set_strict
from complex_tensor._compat.wrapper import BCOMPLEX32
from tests.opdb.compare import (
    TOLERANCES,
    Disagreement,
    Tolerances,
    aliases,
    check_kind,
    check_raises,
    check_result,
    check_values,
    paired,
    part_dtype,
    require,
)
from tests.opdb.copies import Call, Copier, tensors_in

LAYOUTS = ("planar", "interleaved")


class NotApplicable(Exception):
    """The sample has nothing for this check, such as no tensor to narrow."""


class NativeRefuses(Exception):
    """Native raises on the sample, so there are no values to compare."""


@dataclass(frozen=True)
class Setting:
    conjugated: bool = False
    only_first: bool = False
    """Whether the complex tensors after the first stay native."""
    mode: bool = False
    """Whether all stay native, and the call runs in ``ComplexTensorMode``."""
    inference: bool = False
    strict_errors: bool = True
    """If not, an error may come from native's kernel, for an op that has no rule."""
    values: bool = True
    strides: bool = True
    planar_strides: bool = True
    keeps_layout: bool = True
    stable_values: bool = True
    """Whether values stay the same in 16 bits and under tracing."""
    keeps_bfloat16: bool = True
    phases_follow_precision: bool = False
    """Whether native gives its vectors other phases in complex64 than in complex128."""
    tolerances: Tolerances = TOLERANCES

    def copiers(self):
        for layout in (None,) if self.mode else LAYOUTS:
            yield Copier(layout, self.conjugated, self.only_first)

    def native(self):
        return Copier(None, self.conjugated)

    def context(self):
        if self.inference:
            return torch.inference_mode()
        return ComplexTensorMode() if self.mode else nullcontext()

    def expected_layout(self, copier, call):
        if self.only_first or not any(isinstance(x, ComplexTensor) for x in call.tensors()):
            return None
        return copier.layout if self.keeps_layout else "any"


def _least_precise(call):
    dtypes = [part_dtype(x) for x in call.tensors() if x.is_complex() or x.is_floating_point()]
    return min(dtypes, key=lambda dtype: dtype.itemsize, default=None)


def _is_refusal(error):
    """Whether torch turned a call down. A fault of these checks or of the package is no refusal."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    origin = frame.f_globals.get("__name__", "").partition(".")[0]
    if origin != "tests":
        return origin != "complex_tensor"
    # A kernel has no frame of its own.
    return frame.f_code is Call.__call__.__code__ or isinstance(error, RuntimeError)


def _natively(function):
    try:
        return function()
    except Exception as error:
        if _is_refusal(error):
            raise NativeRefuses from error
        raise


def _agrees_with_the_cpu(call, setting):
    """Where native has a kernel for the CPU alone, ours must give its values on any device."""
    if all(x.is_cpu for x in call.tensors()):
        return False
    try:
        expected = _natively(call.map(setting.native()).map(torch.Tensor.cpu))
    except NativeRefuses:
        return False
    for copier in setting.copiers():
        ours = call.map(copier)
        with setting.context(), set_strict(setting.strict_errors):
            try:
                actual = ours()
            except NotImplementedError:
                return False
        for x, y in paired(actual, expected):
            require(x.dtype == y.dtype, f"has dtype {x.dtype}, not {y.dtype}")
            check_values(x, y, _least_precise(call), tolerances=setting.tolerances)
    return True


def check_call(call, setting, pattern=None):
    """Results, their aliasing, and every element of the memory behind the arguments.

    Where native raises, ours must too, and that error is returned.
    """
    native = setting.native()
    reference, error = call.map(native), None
    try:
        with torch.inference_mode(setting.inference):
            expected = _natively(reference)
    except NativeRefuses as refusal:
        error = refusal.__cause__
        pattern = pattern if pattern is not None and pattern.search(str(error)) else None
    if isinstance(error, NotImplementedError) and _agrees_with_the_cpu(call, setting):
        return None
    resized = [x.shape for x in call.tensors()] != [x.shape for x in reference.tensors()]
    for copier in setting.copiers():
        ours = call.map(copier)
        if resized:
            # A planar tensor that grows leaves its memory, which it may do only as its one user.
            copier.memories.clear()
        with setting.context():
            if error is not None:
                with set_strict(setting.strict_errors):
                    check_raises(ours, error, pattern)
                continue
            actual = ours()
        dtype, layout = _least_precise(call), setting.expected_layout(copier, ours)
        strides = setting.strides and (setting.planar_strides or copier.layout != "planar")
        check_result(actual, expected, layout, values=False, strides=strides)
        require(
            aliases(tensors_in(actual), ours.tensors())
            == aliases(tensors_in(expected), reference.tensors()),
            "aliases its arguments otherwise than native's",
        )
        if setting.values:
            check_result(
                actual, expected, None, strides=False, dtype=dtype, tolerances=setting.tolerances
            )
            memories = () if resized else zip(copier.written(), native.written(), strict=True)
            for x, y in memories:
                check_values(x, y, dtype, tolerances=setting.tolerances)
    return error


def _native_is_consistent(with_out, result, setting):
    """Some kernels ignore or change the strides of ``out``, conjugate it, or drop a part."""
    copied = with_out.map(Copier())
    try:
        outs = tensors_in(_natively(copied))
    except NativeRefuses:
        return True
    try:
        check_result(outs, tensors_in(result), None, values=setting.values, strides=False)
    except Disagreement:
        return not outs
    given = tensors_in(with_out.kwargs)[-len(outs) :]
    moved = any(x.numel() and x.stride() != y.stride() for x, y in zip(given, outs, strict=False))
    return not moved and not any(x.is_conj() for x in outs)


def check_out(call, setting, variant=None):
    """Into tensors that fit, empty ones, scattered ones, and real ones that cannot hold it."""
    result = _natively(call.map(Copier()))
    if not tensors_in(result) or any(x.layout != torch.strided for x in tensors_in(result)):
        raise NotApplicable

    def scattered(x):
        return x.new_zeros(*x.shape, 2)[..., 1]

    makers = [torch.zeros_like, lambda x: x.new_zeros(0), scattered]
    if any(x.is_complex() for x in tensors_in(result)):
        makers.append(lambda x: torch.zeros_like(x.real))
    # Overloads that no Python function calls trust their `out`, and native can crash on another.
    for make in makers if variant is None else makers[:1]:
        outs = [make(x) for x in tensors_in(result)]
        single = isinstance(result, torch.Tensor)
        if variant is None:
            with_out = replace(call, kwargs={**call.kwargs, "out": outs[0] if single else outs})
        else:
            names = [arg.name for arg in variant._schema.arguments]
            out_names = [arg.name for arg in variant._schema.arguments if arg.is_out]
            kwargs = {name: value for name, value in call.kwargs.items() if name in names}
            outs = [outs] if isinstance(result, list) else outs
            with_out = Call(
                variant, call.args, {**kwargs, **dict(zip(out_names, outs, strict=True))}
            )
        # Native gives a resized `out` the strides that suit its kernel.
        strides = setting.strides and make is not makers[1]
        if _native_is_consistent(with_out, result, setting):
            check_call(with_out, replace(setting, strides=strides))


def _is_inexact(x):
    return x.layout == torch.strided and (x.is_complex() or x.is_floating_point())


def _seeded_like(tensors):
    generator = torch.Generator().manual_seed(1)
    return [
        torch.randn(x.shape, dtype=torch.complex64 if x.is_complex() else None, generator=generator)
        .to(x.device, x.dtype)
        for x in tensors
    ]  # fmt: skip


def _gradients(call, copier, process, cotangents, order):
    wanted = [x.requires_grad for x in call.tensors()]
    call = call.map(copier)
    inputs = [x.requires_grad_() for x, wants in zip(call.tensors(), wanted, strict=True) if wants]
    outputs = process(call())
    for step in range(order):
        outputs = [x for x in tensors_in(outputs) if x.requires_grad]
        if len(cotangents) == step:
            cotangents.append(_seeded_like(outputs))
        seeds = [replace(copier, memories={})(x) for x in cotangents[step]]
        outputs = torch.autograd.grad(
            outputs, inputs, seeds, allow_unused=True, create_graph=step + 1 < order
        )
    return call, outputs


def _is_made_up(gradient):
    """Autograd makes the zeros for an input that has no effect from its shape and dtype alone."""
    return gradient.layout != torch.strided or not gradient.any()


def _check_derivatives(actual, expected, call, setting):
    dtype = _least_precise(call)
    check_result(actual, expected, None, strides=False, dtype=dtype, tolerances=setting.tolerances)


def check_gradients(call, setting, process, order=1):
    cotangents = []
    run = partial(_gradients, call, process=process, cotangents=cotangents, order=order)
    _, expected = _natively(partial(run, setting.native()))
    for copier in setting.copiers():
        with setting.context():
            ours, actual = run(copier)
        _check_derivatives(actual, expected, call, setting)
        for x, y in paired(actual, expected):
            if setting.expected_layout(copier, ours) and not _is_made_up(y):
                check_kind(x, "any")


def check_tangents(call, setting, process):
    def run(copier):
        def dual(x):
            if not x.requires_grad:
                return copier(x)
            return forward_ad.make_dual(copier(x), copier(*_seeded_like([x])))

        with forward_ad.dual_level():
            outputs = filter(_is_inexact, tensors_in(process(call.map(dual)())))
            return [forward_ad.unpack_dual(x).tangent for x in outputs]

    expected = _natively(lambda: run(setting.native()))
    for copier in setting.copiers():
        _check_derivatives(run(copier), expected, call, setting)


def _rounded(x, dtype):
    if not _is_inexact(x):
        return x
    copier = Copier()
    copy, (memory,) = copier(x), copier.written()
    real = torch.view_as_real(memory) if x.is_complex() else memory
    real.copy_(real.to(dtype))
    return copy.requires_grad_(x.requires_grad)


def _halved(x):
    return x.to(torch.complex64 if x.is_complex() else torch.float32) if _is_inexact(x) else x


def _largest(tree):
    sizes = (x.detach().abs().max() for x in tensors_in(tree) if _is_inexact(x) and x.numel())
    return max([1.0, *map(float, sizes)])


def check_narrow(call, setting, dtype, process=None):
    """16-bit parts, against complex128 on the same rounded values. With ``process``, gradients."""
    inexact = [x for x in call.tensors() if _is_inexact(x)]
    if {part_dtype(x) for x in inexact} != {torch.float64} or not any(
        map(torch.is_complex, inexact)
    ):
        raise NotApplicable
    call, cotangents = call.map(lambda x: _rounded(x, dtype)), []
    expected = forward = _natively(call.map(Copier()))
    # A result follows the dtype of the arguments if it changes with it; a gradient always does.
    halved = call.map(_halved)
    single = tensors_in(_natively(halved.map(Copier())))
    follows = [x.dtype != y.dtype for x, y in zip(tensors_in(forward), single, strict=True)]
    if process is not None:
        _, expected = _natively(lambda: _gradients(call, Copier(), process, cotangents, 1))
        follows = [True] * len(tensors_in(expected))
        # Some derivatives, such as renorm's for the maximum norm, hold only in double precision.
        _, single = _natively(lambda: _gradients(halved, Copier(), process, [], 1))
        if any(x is None or x.isnan().any() for x in single):
            raise NotApplicable
    references = single if setting.phases_follow_precision else tensors_in(expected)
    overflows = process is not None and _largest((forward, expected)) > torch.finfo(dtype).max / 64
    # Without a complex bfloat16, what torch's own code makes "of the same dtype" is complex64.
    stands_in = dtype == torch.bfloat16 and BCOMPLEX32 is None
    may_widen = stands_in and (process is not None or not setting.keeps_bfloat16)
    for layout in LAYOUTS:
        copier = Copier(layout, part_dtype=dtype)
        actual = (
            _gradients(call, copier, process, cotangents, 1)[1] if process else call.map(copier)()
        )
        for (x, y), narrow, value in zip(
            paired(actual, expected), follows, references, strict=True
        ):
            wanted = dtype if narrow else part_dtype(y)
            same = x.dtype == y.dtype and not narrow
            require(part_dtype(x) == wanted or same or may_widen, f"has {part_dtype(x)} parts")
            check_kind(x, None if process and _is_made_up(y) else "any")
            if setting.values and setting.stable_values and not overflows:
                check_values(x, value, dtype, _largest(inexact), setting.tolerances)


def check_meta(call, setting):
    def on_meta(copier):
        return call.map(lambda x: copier(x).to("meta"))()

    expected = _natively(lambda: on_meta(Copier()))
    for layout in LAYOUTS:
        check_result(on_meta(Copier(layout)), expected, None, values=False, strides=False)


def check_traced(call, setting):
    """Through AOTAutograd: fake and functional tensors, with symbolic sizes."""

    def traced(copier):
        copied = call.map(copier)
        inputs = list({id(x): x for x in copied.tensors()}.values())

        def function(*tensors):
            given = dict(zip(map(id, inputs), tensors, strict=True))
            inner = copied.map(lambda x: given[id(x)])
            # How AOTAutograd rebuilds outputs that are views is for tests/compiler to check.
            return [x.clone() for x in tensors_in(inner.function(*inner.args, **inner.kwargs))]

        return Call(aot_function(function, nop, dynamic=True), inputs)()

    _natively(lambda: traced(Copier()))
    expected = tensors_in(call.map(Copier())())
    values = setting.values and setting.stable_values
    for layout in LAYOUTS:
        actual = traced(Copier(layout))
        check_result(
            actual, expected, None, values=values, strides=False, tolerances=setting.tolerances
        )
