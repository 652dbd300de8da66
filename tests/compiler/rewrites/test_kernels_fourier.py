"""What ``complex_tensor.compile`` makes of transforms and the work around them."""

import json

import pytest
import torch
import torch.nn.functional as F
from torch import fft

import complex_tensor
from tests.compiler.graphs import without_code_generation
from tests.helpers import ours

aten = torch.ops.aten
CHAIN = torch.ops.complex_tensor.fourier_chain.default
NATIVE = (aten._fft_c2c.default, aten._fft_r2c.default, aten._fft_c2r.default)
REAL, COMPLEX = torch.float32, torch.complex64


def step(function, inputs):
    result = function(*inputs)
    varied = [x for x in inputs if x.requires_grad]
    seed = torch.linspace(-1, 2, result.numel(), device=result.device).view(result.shape)
    seed = (seed * (1 - 2j * seed) if result.is_complex() else seed).to(result.dtype)
    return [result, *(torch.autograd.grad(result, varied, seed) if varied else ())]


def compiled_graphs(function, inputs, layout=None, **settings):
    """Check the result and gradients against the CPU's in double precision."""
    given = [ours(x, layout) if layout and x.is_complex() else x for x in inputs]
    with without_code_generation() as graphs:
        results = step(complex_tensor.compile(function, fullgraph=True, **settings), given)
    wide = [
        x.detach()
        .cpu()
        .to(torch.promote_types(x.dtype, torch.float64))
        .requires_grad_(x.requires_grad)
        for x in inputs
    ]
    for result, expected in zip(results, step(function, wide), strict=True):
        assert (result.shape, result.is_complex()) == (expected.shape, expected.is_complex())
        assert (complex_tensor.to_native(result).cpu() - expected).norm() < 2e-6 * expected.norm()
    return graphs


def chains_of(graph):
    """Each fused op, as the initials of its steps' names."""
    assert not any(node.target in NATIVE for node in graph.nodes)
    calls = (json.loads(node.args[2]) for node in graph.nodes if node.target is CHAIN)
    return [" ".join(step[0].partition(":")[2] for step in call[2][1][1:]) for call in calls]


def make(device, *descriptions):
    return [
        torch.randn(shape, dtype=dtype, device=device, requires_grad=varies)
        for shape, dtype, varies in descriptions
    ]


def _into_zeros(x):
    padded = x.new_zeros(3, 12)
    padded[:, :7] = x
    return padded


PADS = {
    "n": (lambda x: x, lambda y: y[:, :7]),
    "F.pad": (lambda x: F.pad(x, (0, 5)), lambda y: y.narrow(1, 0, 7)),
    "cat": (lambda x: torch.cat((x, x.new_zeros(3, 5)), 1), lambda y: y.split(7, 1)[0]),
    "assignment": (_into_zeros, lambda y: F.pad(y, (0, -5))),
}


@pytest.mark.parametrize(("pad", "crop"), PADS.values(), ids=PADS)
def test_a_padded_filter_is_one_op_however_it_is_spelt(device, pad, crop):
    def function(x, h):
        return crop(fft.ifft(h * fft.fft(pad(x), 12))) / 2

    (graph,) = compiled_graphs(
        function, make(device, ((3, 7), COMPLEX, False), (12, COMPLEX, False))
    )
    assert chains_of(graph) == ["Resize Transform Multiply Transform Resize"]


def test_a_real_convolution_keeps_no_spectrum_of_its_input(device):
    def function(u, taps):
        return fft.irfft(fft.rfft(u, 12) * fft.rfft(taps, 12), 12)[..., :6]

    inputs = make(device, ((2, 3, 6), REAL, True), ((3, 6), REAL, True))
    forward, backward = compiled_graphs(function, inputs)
    assert chains_of(forward) == ["Resize FromReal", "Resize FromReal Multiply ToReal Resize"]
    assert sum("ToReal" in chain for chain in chains_of(backward)) == 2


def _filtered_in_place(x, h):
    spectrum = fft.fft(_into_zeros(x).mT, dim=0).mT
    spectrum *= h.conj()
    return fft.ifft(spectrum)[:, :7]


@pytest.mark.parametrize(
    "function",
    [_filtered_in_place, lambda x, h: fft.fftshift(fft.ifft(fft.fft(x, 12) * h), -1).abs()],
)
def test_interleaved_tensors_fuse_as_native_ones_do(device, function):
    inputs = make(device, ((3, 7), COMPLEX, True), (12, COMPLEX, False))
    found = [
        list(map(chains_of, compiled_graphs(function, inputs, layout)))
        for layout in (None, "interleaved")
    ]
    assert found[0] == found[1]
    assert any(chain.count("Transform") == 2 for chain in found[1][0])


def test_a_detached_result_on_the_same_memory_leaves_the_gradient(device):
    def function(x):
        z = fft.fft(x)
        return z, torch.view_as_complex(torch.view_as_real(z).detach())

    (x,) = make(device, ((3, 8), COMPLEX, True))
    with without_code_generation():
        z, detached = complex_tensor.compile(function, fullgraph=True)(x)
    assert not detached.requires_grad
    (gradient,) = torch.autograd.grad(z.abs().square().sum(), x)
    torch.testing.assert_close(gradient, 16 * x)


def _swap_halves(x, shift):
    return torch.cat((x[..., -shift:], x[..., :-shift]), -1)


SHIFTS = {
    "fftshift": (lambda x: fft.ifftshift(x, -1), lambda x: fft.fftshift(x, -1)),
    "cat": (lambda x: _swap_halves(x, 4), lambda x: _swap_halves(x, 3)),
}


@pytest.mark.parametrize(("before", "after"), SHIFTS.values(), ids=SHIFTS)
def test_a_centred_transform_is_one_op_in_both_passes(device, before, after):
    graphs = compiled_graphs(
        lambda x: after(fft.fft(before(x))), make(device, ((3, 7), COMPLEX, True))
    )
    assert list(map(chains_of, graphs)) == [["Roll Transform Roll"]] * 2


def _on_pairs(shift):
    def function(pairs, mask):
        spectrum = torch.view_as_real(fft.fft(torch.view_as_complex(shift(pairs, 4))))
        masked = shift(spectrum, 3) * mask + 0.0
        return torch.view_as_real(fft.ifft(torch.view_as_complex(shift(masked, 4))))[:, 1:]

    return function


PAIR_SHIFTS = {
    "roll": lambda x, n: x.roll(n, 1),
    "cat": lambda x, n: torch.cat((x.narrow(1, 7 - n, n), x.narrow(1, 0, 7 - n)), 1),
}


@pytest.mark.parametrize("shift", PAIR_SHIFTS.values(), ids=PAIR_SHIFTS)
def test_steps_on_real_pairs_join_a_chain(device, shift):
    inputs = make(device, ((3, 7, 2), REAL, True), ((7, 1), REAL, False))
    graphs = compiled_graphs(_on_pairs(shift), inputs)
    middle = "Transform Roll Multiply Roll Transform"
    assert list(map(chains_of, graphs)) == [[f"Roll {middle} Resize"], [f"Resize {middle} Roll"]]


def _times(a, b, real=torch.sub):
    re = real(a[..., 0] * b[..., 0], a[..., 1] * b[..., 1])
    return torch.stack((re, a[..., 0] * b[..., 1] + a[..., 1] * b[..., 0]), -1)


WRITTEN_OUT = {
    "a product": (_times, 1),
    "with a conjugate": (lambda a, b: _times(a, torch.stack((b[..., 0], -b[..., 1]), -1)), 1),
    "with swapped parts": (lambda a, b: _times(a, torch.stack((b[..., 1], b[..., 0]), -1)), 2),
    "with a wrong sign": (lambda a, b: _times(a, b, torch.add), 2),
}


@pytest.mark.parametrize(("product", "count"), WRITTEN_OUT.values(), ids=WRITTEN_OUT)
def test_a_product_that_is_written_out_on_pairs_joins_a_chain(device, product, count):
    def function(x, h):
        return fft.ifft(torch.view_as_complex(product(torch.view_as_real(fft.fft(x)), h)))

    inputs = make(device, ((3, 12), COMPLEX, True), ((12, 2), REAL, False))
    assert [len(chains_of(graph)) for graph in compiled_graphs(function, inputs)] == [count] * 2


def _without_a_band(x):
    spectrum = fft.fft(x)
    spectrum[:, 2:5] = 0
    return fft.ifft(spectrum)


def _zeros_in_the_middle(x):
    low, high = fft.fft(x).split(5, 1)
    return fft.ifft(torch.cat((low, torch.zeros(3, 2, dtype=x.dtype, device=x.device), high), 1))


def _both_ends(x):
    spectrum = fft.fft(x)
    return torch.cat((spectrum[:, -3:], spectrum[:, :4]), 1)


WHOLE = {
    "a band is cleared": _without_a_band,
    "zeros in the middle": _zeros_in_the_middle,
    "both ends": _both_ends,
    "a shifted real signal": lambda x: fft.rfft(fft.ifftshift(x.real, 1)),
    "a real part": lambda x: fft.fft(x).real[:, 1:],
    "a divisor": lambda x: fft.ifft(fft.fft(x) / (torch.arange(8, device=x.device) + 2j)),
}


@pytest.mark.parametrize("name", WHOLE)
def test_nothing_but_the_chain_touches_the_spectrum(device, name):
    for graph in compiled_graphs(WHOLE[name], make(device, ((3, 8), COMPLEX, True))):
        assert len(chains_of(graph)) == 1
        assert not {aten.cat.default, aten.index.Tensor} & {node.target for node in graph.nodes}


MASKS = {
    "where": lambda z, kept: torch.where(kept, z, 0),
    "masked_fill": lambda z, kept: z.masked_fill(~kept, 0),
}


@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
def test_a_mask_in_a_chain_clears_what_is_not_finite(device, mask):
    def function(x, h):
        return fft.ifft2(mask(fft.fft2(x) * h, h.isfinite().all(1, keepdim=True)))

    x, h = make(device, ((2, 4, 6), COMPLEX, False), ((4, 6), COMPLEX, False))
    h[1, 2], h[3, 0] = torch.nan, torch.inf
    (graph,) = compiled_graphs(function, [x, h])
    assert chains_of(graph) == ["Transform Transform Multiply Mask Transform Transform"]


SUMS = {
    "plus": lambda k, measured, mask: (1 - mask) * k + mask * measured,
    "minus": lambda k, measured, mask: k * mask - measured.conj(),
    "from a real term": lambda k, measured, mask: (mask - 3 * k) / 2,
    "after padding": lambda k, measured, mask: F.pad(k[:, :3], (0, 0, 0, 1)) + measured,
}


@pytest.mark.parametrize("between", SUMS.values(), ids=SUMS)
def test_a_sum_between_transforms_joins_their_chain(device, between):
    def function(x, measured, mask):
        spectrum = fft.fft2(fft.ifft2(fft.fft2(x) * mask), norm="ortho")
        return fft.ifft2(between(spectrum, measured, mask))

    inputs = make(device, *[((2, 4, 6), COMPLEX, False)] * 2, (6, REAL, False))
    (chain,) = chains_of(*compiled_graphs(function, inputs))
    assert "Add" in chain


def test_blocks_of_too_many_modes_for_a_product_are_one_crop_and_one_pad(device):
    def function(x, w):
        spectrum = fft.rfft2(x)
        kept = torch.zeros_like(spectrum)
        kept[:, :4, :4], kept[:, -4:, :4] = spectrum[:, :4, :4] * w, spectrum[:, -4:, :4] / w
        return fft.irfft2(kept)

    inputs = make(device, ((2, 10, 12), REAL, True), ((4, 4), COMPLEX, False))
    for graph in compiled_graphs(function, inputs):
        there, back = chains_of(graph)
        assert there == "FromReal Resize Transform Roll Resize Roll"
        assert back.endswith("Roll Resize Roll Transform Resize ToReal")


def test_coils_and_a_boolean_mask_join_a_transform_and_its_inverse(device):
    def function(image, coils, mask):
        kspace = fft.fftshift(fft.fft2(coils * image, norm="ortho"), (-2, -1)) * (mask > 0)
        return (coils.conj() * fft.ifft2(fft.ifftshift(kspace, (-2, -1)), norm="ortho")).sum(0)

    inputs = make(device, ((6, 7), COMPLEX, True), ((2, 6, 7), COMPLEX, False), (7, REAL, False))
    for graph in compiled_graphs(function, inputs):
        (chain,) = chains_of(graph)
        assert chain.count("Multiply") == 3


def test_rearranged_dims_do_not_end_a_chain(device):
    def function(u, k):
        spectra = torch.einsum("blh,chl->bchl", fft.rfft(u, dim=1), k)
        return fft.irfft(spectra).transpose(1, 3)

    inputs = make(device, ((2, 8, 3), REAL, False), ((4, 3, 5), COMPLEX, False))
    assert chains_of(*compiled_graphs(function, inputs)) == ["FromReal Multiply ToReal"]


def test_a_spectrogram_is_one_op(device):
    def function(wave, window):
        return torch.stft(wave, 12, 5, window=window, return_complex=True).abs()

    inputs = make(device, ((2, 50), REAL, False), (12, REAL, False))
    assert chains_of(*compiled_graphs(function, inputs)) == ["Frames Multiply FromReal Modulus"]


def test_stft_and_istft_train_with_no_native_transform(device):
    def function(wave, gain):
        window = torch.hann_window(8, dtype=wave.dtype, device=wave.device)
        spectrum = torch.stft(wave, 8, 3, window=window, return_complex=True)
        return torch.istft(spectrum.sin() * gain, 8, 3, window=window)

    inputs = make(device, ((2, 30), REAL, True), ((5, 1), COMPLEX, True))
    inputs[0] = (inputs[0] / 4).detach().requires_grad_()
    assert [len(chains_of(graph)) for graph in compiled_graphs(function, inputs)] == [2, 2]


def test_the_gradient_of_a_real_transform_in_two_dims_is_a_real_transform(device):
    _, backward = compiled_graphs(lambda x: fft.rfft2(x), make(device, ((2, 4, 9), REAL, True)))
    assert chains_of(backward) == ["Weigh Transform ToReal"]


UNPROVEN = {
    "a fill that is not zero": lambda x: fft.fft(F.pad(x, (0, 2), value=1.0)),
    "a strided slice": lambda x: fft.fft(x)[:, ::2],
    "pieces that are no roll": lambda x: fft.fft(torch.cat((x[:, 2:], x[:, 1:3]), 1)),
    "a shift across the parts": lambda x: torch.view_as_real(fft.fft(x)).roll(1, -1),
    "a factor for each part": lambda x: torch.view_as_real(fft.fft(x)) * x.real[:, :2, None].mT,
    "a mask with another fill": lambda x: fft.ifft(torch.where(x.real > 0, fft.fft(x), 1)),
    "an imaginary part": lambda x: fft.fft(x).imag,
    "padding after the last transform": lambda x: F.pad(fft.fft(x), (1, 1)),
    "a value that is read twice": lambda x: fft.ifft((y := fft.fft(x)) * y) + y,
    "a product with a complex number": lambda x: fft.ifft(fft.fft(x) * 2j),
    "a complex product of samples": lambda x: fft.irfft(x, 6) * x,
    "a crop that is broadcast": lambda x: fft.ifft(fft.fft(x)[:1] * x),
    "a conjugate between": lambda x: fft.ifft(fft.fft(x.conj()).conj()),
}


@pytest.mark.parametrize("function", UNPROVEN.values(), ids=UNPROVEN)
def test_what_is_no_step_stays_outside(device, function):
    for graph in compiled_graphs(function, make(device, ((3, 6), COMPLEX, True))):
        assert chains_of(graph)


def test_other_lengths_stay_with_the_library(device):
    (graph,) = compiled_graphs(
        lambda x: fft.irfft2(x, (37, 26)), make(device, ((37, 14), COMPLEX, False))
    )
    assert not graph.find_nodes(op="call_function", target=CHAIN)


@pytest.mark.parametrize(("length", "is_fused"), [(22, False), (37, True)])
def test_a_lone_transform_takes_bluesteins_form_only_for_a_large_prime(device, length, is_fused):
    (graph,) = compiled_graphs(lambda x: fft.fft(x), make(device, ((3, length), COMPLEX, False)))
    assert bool(graph.find_nodes(op="call_function", target=CHAIN)) == is_fused


def test_the_library_gets_a_real_transform_for_the_gradient_of_one(device):
    _, backward = compiled_graphs(lambda x: fft.rfft(x), make(device, ((2, 26), REAL, True)))
    assert [x.target for x in backward.nodes if x.target in NATIVE] == [aten._fft_c2r.default]


def test_a_dynamic_batch_needs_one_graph(device):
    compiled = complex_tensor.compile(lambda x, h: fft.ifft(fft.fft(x) * h), fullgraph=True)
    with without_code_generation() as graphs:
        for batch in (3, 5):
            x, h = make(device, ((batch, 12), COMPLEX, False), (12, COMPLEX, False))
            torch._dynamo.mark_dynamic(x, 0)
            torch.testing.assert_close(compiled(x, h), fft.ifft(fft.fft(x) * h))
    assert list(map(chains_of, graphs)) == [["Transform Multiply Transform"]]
