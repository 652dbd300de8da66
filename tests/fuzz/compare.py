"""Run a program our way and natively, and say where the two differ."""

import traceback
import warnings
from contextlib import nullcontext
from dataclasses import dataclass, replace

import torch

import complex_tensor
from complex_tensor import ComplexTensorMode, to_native
from tests.fuzz.programs import draw
from tests.helpers import ours

WAYS = ("eager", "mode", "compiled")
CALLS = 3
"""A signature's second call is recorded, and its third is the first replay."""
NATIVE = ("native",) * 4


@dataclass(frozen=True)
class Setting:
    way: str = "eager"
    device: str = "cpu"
    backend: str = "inductor"
    """For ``torch.compile``, or in half of the programs ``complex_tensor.compile``."""


def _placed(x, dtype, layout, device):
    if x.is_complex():
        x = x.to(device, dtype)
        return x if layout == "native" else ours(x, layout)
    return x.to(device, dtype.to_real() if x.is_floating_point() else x.dtype)


def _gradients(program, results, names, wanted, device):
    generator = torch.Generator().manual_seed(program.seed)
    outputs, seeds = [results[name] for name in names], []
    for x in outputs:
        dtype = torch.complex64 if x.is_complex() else torch.float32
        seed = torch.randn(x.shape, dtype=dtype, generator=generator)
        seeds.append(_placed(seed, x.dtype.to_complex(), program.layouts[-1], device))
    grads = torch.autograd.grad(outputs, wanted, seeds, materialize_grads=True) if names else ()
    return {f"gradient of {n}": x for n, x in zip(program.differentiated, grads, strict=False)}


def _observed(program, function, call, names=None, device="cpu", context=nullcontext):
    """Every variable at the program's end, and the gradients by way of those in ``names``."""
    leaves, layouts = program.leaves(call), dict(zip("zws", program.layouts, strict=False))
    leaves = {n: _placed(x, program.dtype, layouts.get(n), device) for n, x in leaves.items()}
    wanted = [leaves[name].requires_grad_() for name in program.differentiated]
    arguments = [x.clone() for x in leaves.values()]
    with context():
        results = function(*arguments)
    results |= {f"argument {n}": x for n, x in zip(leaves, arguments, strict=True)}
    if names is None:
        names = [name for name, x in results.items() if x.requires_grad and " " not in name]
    with context() if program.seed % 2 else nullcontext():
        results |= _gradients(program, results, names, wanted, device)
    return {name: to_native(x.detach()).cpu() for name, x in results.items()}, names


def _largest(x):
    return x.abs().max().item() if x.numel() else 0


def _references(program, call):
    """Native complex128, native in the program's dtype, and the results that have gradients."""
    native = replace(program, layouts=NATIVE)
    function = native.function("cpu")
    exact, names = _observed(replace(native, dtype=torch.complex128), function, call)
    if program.dtype == torch.complex128:
        return exact, exact, names
    return exact, _observed(native, function, call)[0], names


def _difference(actual, exact, native):
    # A difference of large terms is no more accurate than they are.
    floats = {name: x for name, x in exact.items() if x.is_complex() or x.is_floating_point()}
    scale = max(1, *map(_largest, floats.values()))
    eps = max(torch.finfo(native[name].dtype).eps for name in floats)
    for name, value in actual.items():
        form, wanted = (value.dtype, value.shape), (native[name].dtype, native[name].shape)
        if form != wanted:
            return f"{name} is {form}, not {wanted}"
        if name not in floats:
            error, allowed = _largest(value.long() - exact[name].long()), 0
        else:
            error = _largest(value - exact[name])
            allowed = 20 * _largest(native[name] - exact[name]) + max(200 * eps, 1e-10) * scale
        if not error <= allowed:
            return f"{name} is off by {error:.3g}, where {allowed:.3g} is allowed"
    return None


def _compiled(program, setting):
    torch.compiler.reset()
    function = program.function(setting.device, torch._dynamo.graph_break)
    lowers = program.seed % 4 > 1 and program.layouts != NATIVE
    return (complex_tensor.compile if lowers else torch.compile)(function, backend=setting.backend)


def mismatch(program, setting):
    """What goes wrong, if anything does. A call that native cannot make is left out."""
    context = ComplexTensorMode if setting.way == "mode" else nullcontext
    if setting.way == "mode":
        program = replace(program, layouts=NATIVE)
    is_compiled = setting.way == "compiled"
    function = _compiled(program, setting) if is_compiled else program.function(setting.device)
    for call in range(CALLS):
        try:
            exact, native, names = _references(program, call)
        except (RuntimeError, IndexError, TypeError, NameError):
            continue
        if not all(x.isfinite().all() for x in native.values()):
            continue
        try:
            actual, _ = _observed(program, function, call, names, setting.device, context)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            return f"call {call} raises {error!r:.300} in {place.name}"
        if found := _difference(actual, exact, native):
            return f"call {call}: {found}"
    return None


def is_torchs_own(program, setting):
    """Whether native tensors fail too: in torch's compiler, or for want of a CUDA kernel."""
    if setting.way != "compiled" and setting.device == "cpu":
        return False
    way = "compiled" if setting.way == "compiled" else "eager"
    plain = replace(setting, way=way, backend="aot_eager")
    return mismatch(replace(program, layouts=NATIVE), plain) is not None


def shrunk(program, setting):
    """The program without the statements that its mismatch does not need."""
    for position in reversed(range(len(program.statements))):
        statements = program.statements[:position] + program.statements[position + 1 :]
        shorter = replace(program, statements=statements)
        if mismatch(shorter, setting) and not is_torchs_own(shorter, setting):
            program = shorter
    return program


def verdict(seed, setting, shrinks=True):
    """One of "same", "torch's own" and "mismatch", and for the last two a report."""
    without_tf32 = torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
    with warnings.catch_warnings(), complex_tensor.set_strict(), without_tf32:
        warnings.simplefilter("ignore")
        program = draw(seed)
        found = mismatch(program, setting)
        if found is None:
            return "same", ""
        if is_torchs_own(program, setting):
            return "torch's own", f"{program}\n# {found}"
        program = shrunk(program, setting) if shrinks else program
        return "mismatch", f"{program}\n# {mismatch(program, setting) or found}"
