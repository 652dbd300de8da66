"""Build kernels for the supported cards, without one."""

from contextlib import contextmanager
from unittest import mock

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

from complex_tensor._core.rule_table import forget_plans
from complex_tensor._kernels import runtime
from complex_tensor._kernels.pointwise import dispatch
from tests.kernels.cards import H100, SHARED_MEMORY


def target(card):
    return GPUTarget("cuda", card, 32)


def check_fits(card, shared):
    assert shared <= SHARED_MEMORY[card], f"{shared} bytes of shared memory do not fit sm_{card}"


def build(kernel, *args, card=H100, **options):
    """Compile ``kernel`` for these arguments (CPU tensors will do). See ``.asm["ptx"]``."""
    signature, constants, aligned = {}, {}, {}

    def describe(arg, path, parameter):
        if isinstance(arg, tuple) and not parameter.is_constexpr:
            return tuple(describe(x, (*path, i), parameter) for i, x in enumerate(arg))
        specialised = type(arg) is int and not parameter.do_not_specialize
        is_constant = parameter.is_constexpr or isinstance(arg, triton.language.constexpr)
        if is_constant or arg is None or (specialised and arg == 1):
            constants[path] = arg
            return "constexpr"
        address = arg.data_ptr() if hasattr(arg, "data_ptr") else arg if specialised else 1
        if address % 16 == 0:
            aligned[path] = [["tt.divisibility", 16]]
        return parameter.annotation_type or mangle_type(arg)

    for position, (parameter, arg) in enumerate(zip(kernel.params, args, strict=True)):
        signature[parameter.name] = describe(arg, (position,), parameter)
    source = ASTSource(kernel, signature, constants, aligned)
    built = triton.compile(source, target=target(card), options=runtime.OPTIONS | options)
    check_fits(card, built.metadata.shared)
    return built


@contextmanager
def _own_plans():
    """A stored plan holds the choice between a kernel and torch ops."""
    forget_plans()
    try:
        with mock.patch.dict(dispatch.plans, clear=True):
            yield
    finally:
        forget_plans()


def for_card(function, card=H100):
    """The kernels that ``function()`` would launch on that card, from CPU tensors. None runs."""
    kernels = []

    def build_instead(launch, tensors, floats=()):
        arguments = (*tensors, *floats, *launch.fixed)
        kernels.append(build(launch.kernel, *arguments, card=card, **launch.options))

    with (
        _own_plans(),
        mock.patch.object(runtime.Launch, "__call__", build_instead),
        mock.patch.object(runtime, "interpret_on_cpu", True),
        mock.patch.object(runtime, "shared_memory_on_cpu", SHARED_MEMORY[card]),
    ):
        function()
    assert kernels, "no kernel was launched"
    return kernels


def for_every_card(function):
    """Check that what ``function()`` launches builds for each card and fits. Returns the H100's."""
    return {card: for_card(function, card) for card in SHARED_MEMORY}[H100]
