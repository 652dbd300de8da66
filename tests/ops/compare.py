"""Run one function on our tensors and on native complex128, and compare."""

import torch

from complex_tensor import ComplexTensor, to_native
from complex_tensor._compat.dispatch import TorchDispatchMode

TOLERANCE = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1e-2}


def make(shape, kind, dtype=torch.float64, device="cpu", requires_grad=False):
    """A random tensor of the kind "planar", "interleaved", "native" or "real"."""
    if kind == "real":
        return torch.randn(shape, device=device).to(dtype).requires_grad_(requires_grad)
    z = torch.randn(shape, dtype=torch.complex128, device=device)
    if kind == "native":
        return z.to(dtype.to_complex()).requires_grad_(requires_grad)
    return ours(z, kind).cast_parts(dtype).requires_grad_(requires_grad)


def ours(z, layout):
    z = ComplexTensor.from_interleaved(z)
    return z.to_planar() if layout == "planar" else z


def exact(x):
    return to_native(x.detach()).to(torch.complex128)


def part_dtype(x):
    return x.part_dtype if isinstance(x, ComplexTensor) else x.real.dtype


def assert_near(found, wanted, dtype):
    assert found.shape == wanted.shape
    error = (exact(found) - wanted).norm()
    assert error <= TOLERANCE[dtype] * wanted.norm(), f"error {error} of {wanted.norm()}"


def check(function, *inputs, oracle=None, dtype=None):
    """Values, and the gradients of the inputs that require them. Returns our result."""
    natives = [exact(x).requires_grad_(x.requires_grad) for x in inputs]
    found, wanted = function(*inputs), (oracle or function)(*natives)
    dtype = dtype or part_dtype(found)
    assert part_dtype(found) == dtype
    assert_near(found, wanted, dtype)
    learned = [(x, z) for x, z in zip(inputs, natives, strict=True) if x.requires_grad]
    if learned:
        grad = torch.randn_like(found)
        grads = torch.autograd.grad(found, [x for x, _ in learned], grad)
        weights = exact(grad) if wanted.is_complex() else grad.double()
        oracles = torch.autograd.grad(wanted, [z for _, z in learned], weights)
        for (x, _), gradient, expected in zip(learned, grads, oracles, strict=True):
            assert (gradient.is_complex(), part_dtype(gradient)) == (x.is_complex(), part_dtype(x))
            coarsest = max(dtype, part_dtype(x), key=TOLERANCE.get)
            assert_near(gradient, expected if x.is_complex() else expected.real, coarsest)
    return found


def check_derivatives(function, *inputs):
    """Finite differences against both modes of autograd, and against the second derivative."""
    layouts = [
        ("planar" if x.is_planar else "interleaved") if isinstance(x, ComplexTensor) else None
        for x in inputs
    ]

    def call(*tensors):
        # In forward mode, gradcheck rebuilds complex inputs as native tensors.
        return function(*(ours(x, to) if to else x for x, to in zip(tensors, layouts, strict=True)))

    assert torch.autograd.gradcheck(
        call, inputs, fast_mode=True, check_forward_ad=True, check_batched_grad=True
    )
    assert torch.autograd.gradgradcheck(call, inputs, fast_mode=True, check_fwd_over_rev=True)


def check_transforms(function, oracle, *inputs):
    """Per-sample gradients by torch.func, for a batch of the first input."""

    def per_sample(f, *tensors):
        gradient = torch.func.grad(lambda *x: f(*x).abs().square().sum(), tuple(range(len(inputs))))
        return torch.func.vmap(gradient, (0, *[None] * (len(inputs) - 1)))(*tensors)

    found = per_sample(function, *(x.detach() for x in inputs))
    wanted = per_sample(oracle, *map(exact, inputs))
    for x, gradient, expected in zip(inputs, found, wanted, strict=True):
        assert_near(gradient, expected if x.is_complex() else expected.real, torch.float64)


def real_products(function, *inputs):
    """The real matrix products, convolutions and attentions that a call runs, one a line."""
    lines = []

    class Record(TorchDispatchMode):
        @classmethod
        def _should_skip_dynamo(cls):
            return False

        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if ComplexTensor in types:
                return NotImplemented
            if any(word in op.name() for word in ("mm", "convolution", "attention")):
                tensors = [x for x in args if isinstance(x, torch.Tensor)]
                operands = ", ".join(str(list(x.shape)) for x in tensors)
                lines.append(f"{op.__name__.removesuffix('.default')}({operands})")
            return op(*args, **(kwargs or {}))

    with Record():
        function(*inputs)
    return "\n".join(lines)
