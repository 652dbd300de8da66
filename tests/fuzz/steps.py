"""The statements that programs are drawn from. ``programs.Blanks`` says what each blank holds.

An expression gets a new name. A statement that changes a tensor names it ``z`` or ``x``.
"""

VIEWS = """
{z}.conj() | {z}.conj() | {z}.mH | {z}.mT | {z}.real | {z}.imag | torch.view_as_real({z})
{z}.select({d}, {at}) | {z}[{slice}] | {z}[..., {slice}] | {z}[None] | {z}.unsqueeze(-1)
{z}.transpose({d}, {e}) | {z}.movedim({d}, {e}) | {z}.squeeze() | {z}.diagonal() | {z}.view(-1)
{z}.narrow({d}, {at}, 1) | {z}.expand(2, *{z}.shape) | {z}.unfold({d}, 2, 1) | {z}.detach()
{z}.chunk(2, {d})[-1] | {z}.unbind({d})[{at}] | {z}.unflatten({d}, (-1, 2)) | {z}.resolve_conj()
{x}[{slice}] | {x}[..., 0] | {x}.mT | {x}[None] | torch.view_as_complex(torch.view_as_real({z}))
"""

COPIES = """
{z}.clone() | {z}.contiguous() | {z}.flatten() | {z}.reshape(-1, {size}) | {z}.conj_physical()
{z}.flip({d}) | {z}.roll({shift}, {d}) | {z}.tril({shift}) | {z}.triu() | {z}.diag_embed()
{z}.repeat_interleave(2, {d}) | {z}.tile(2) | torch.zeros_like({z}) | torch.full_like({z}, {c})
torch.cat(({z}, {tensor}), {d}) | torch.stack(({tensor}, {z}), {d}) | torch.block_diag({z}, {any})
F.pad({z}, (1, {shift})) | torch.constant_pad_nd({z}, (0, 2), {c}) | {z}.new_ones({size})
{z}.index_select({d}, {index}) | {z}[{front}{index}] | {z}.gather({d}, {places}) | {z}[{mask}]
{z}.take({index}) | torch.where({mask}, {z}, {a}) | {z}.masked_fill({mask}, {scalar})
{z}.index_fill({d}, {index}, {scalar}) | {z}.scatter_add({d}, {places}, {w})
{z}.scatter({d}, {places}, {c}) | {z}.select_scatter({tensor}.select({d}, 0), {d}, {at})
{z}.index_add({d}, {index}, {w}.index_select({d}, {index}), alpha={c}) | {x}.to({z}.dtype)
torch.complex({x}, {y}) | torch.polar({x}.exp(), {y}) | {x} * 1j + {a}
torch.mul({z}, {a}, out={w}.new_empty(0)) | torch.sum({z}, {d}, out={w}.new_empty(0))
"""

ARITHMETIC = """
{z} + {a} | {a} - {z} | {z} * {a} | {a} * {z} | {z} * {w}.conj() | {z} / {n} | {a} / {n} | -{z}
{z} / {c} | torch.add({z}, {a}, alpha={c}) | {z} ** {power} | {n} ** -{power} | {o} ** {a}
{c} ** {z} | {z}.exp() | {z}.sin() | {z}.cosh() | {o}.tanh() | {o}.sigmoid() | {o}.log()
{o}.sqrt() | {o}.rsqrt() | {n}.reciprocal() | {n}.abs() | {n}.abs().square() | {o}.angle()
{n}.sgn() | {z}.square() | torch.addcmul({z}, {w}, {tensor}, value={c}) | {z}.lerp({w}, {c})
{x} * {y} | {x}.sin() | ({z} == {a}) * {w}
"""

REDUCTIONS = """
{z}.sum() | {z}.sum({d}) | {z}.sum(({d}, {e}), keepdim=True) | {z}.mean() | {z}.mean({d}, True)
{z}.prod({d}) | {z}.prod() | {z}.trace() | {z}.var({d}) | ({z}.conj() * {w}).sum({d})
torch.linalg.vector_norm({n}) | torch.linalg.vector_norm({n}, {power}, {d}) | {z}.diff(dim={d})
{z}.cumsum({d}) | {z}.cumprod({d}) | {z}.count_nonzero({d}).sign() * {n}
"""

PRODUCTS = """
{z} @ {w} | {z} @ {w}.mH | {z}.mH @ {w} | {z} @ {w}[..., 0, :].mT | {z} @ {w}.flatten()[:{last}]
torch.vdot({z}.flatten(), {w}.flatten()) | torch.dot({z}.flatten(), {w}.flatten())
torch.outer({z}.flatten()[:5], {w}.flatten()[:4]) | F.linear({z}, {w}) | torch.kron({z}, {w})
F.linear({z}, {w}, {w}[:, 0]) | torch.addmm({z}[:, :1], {z}, {w}.mT, beta={c}, alpha=2)
torch.einsum('...i,...i->...', {z}, {w}) | torch.einsum('...ij,...kj->...ki', {z}, {w}.conj())
torch.einsum('bij,bkj->ik', {z}, {w})
torch.einsum('ij,ajc->aic', {z}.flatten()[:4].view(2, 2), {w}.reshape(-1, 2, {power}))
torch.einsum('i...,j...->ji...', {z}, {w}) | torch.tensordot({z}, {w}, ([{d}], [{d}]))
torch.linalg.vecdot({z}, {w}, dim={d}) | F.conv1d({z}, {w}[:, None, :2], groups=len({w}))
F.conv1d({z}[None], {w}[None, :, :3], padding=1)
torch.linalg.solve({gram}, {w}) | torch.linalg.inv({gram})
torch.cholesky_solve({w}, torch.linalg.cholesky({gram})) | torch.linalg.det({gram})
"""

TRANSFORMS = """
torch.fft.fft({z}, dim={d}, norm={norm}) | torch.fft.ifft({z}, {size}, {d}) | torch.fft.fft2({z})
torch.fft.ifftn({z}, norm={norm}) | torch.fft.irfft({z}, dim={d}) | torch.fft.irfft({z}, {size})
torch.fft.irfft2({z}, norm={norm}) | torch.fft.hfft({z}) | torch.fft.rfft({x}, {size})
torch.fft.rfft2({x}) | torch.fft.fftshift({z}, {d}) | torch.fft.ifft(torch.fft.fft({z}) * {a})
torch.fft.ifft2(torch.fft.fft2({z}, ({size}, {size})))[..., :2, :3]
"""

WRITES = """
{z}.add_({a}) | {z}.sub_({a}, alpha={c}) | {z}.mul_({a}) | {z}.div_({n}) | {z}.neg_() | {z}.exp_()
{z}.copy_({a}) | {z}.fill_({scalar}) | {z}.zero_() | {z}.conj_physical_() | {z}.mul_({z})
{z}[{slice}] = {a} | {z}[{front}{at}] = {scalar} | {z}[{front}{distinct}] = {c} | {z}.tril_()
{z}[{mask}] = {scalar} | {z}[{front}{at}] *= {c} | {z}[0] = {z}[-1].conj() * 1 | {z}.real = {y}
{z}.imag = 2 | {z}.imag.mul_({y}) | {z}.masked_fill_({mask}, {scalar}) | {z}.cumsum_({d})
{z}.index_fill_({d}, {index}, {scalar}) | {z}.scatter_add_({d}, {places}, {w})
{z}.index_put_(({index},), {w}[{index}], accumulate=True) | {z}.addcmul_({w}, {tensor})
{z}.index_copy_({d}, {distinct}, {w}.index_select({d}, {distinct})) | {z}.fill_diagonal_({c})
{z}.put_({distinct}, {w}.take({distinct})) | {z}.scatter_({d}, {places}, {w}, reduce='multiply')
torch.mul({w}, {a}, out={z}) | torch.cumsum({w}, {d}, out={z}) | torch._foreach_mul_([{z}], {c})
torch._foreach_add_([{z}], [{tensor}]) | {x}.mul_({y}) | {x}.add_(1) | {x}[{slice}] = 0.5
torch._foreach_add_([{x}], [{y}]) | torch._foreach_mul_([{z}], [{w}])
"""

RESHAPES = """
{z}.t_() | {z}.transpose_({d}, {e}) | {z}.unsqueeze_({d}) | {z}.squeeze_() | {x}.t_()
{z}.resize_({z}.numel()) | {x}.unsqueeze_(0)
"""

BREAKS = "graph_break()"


def _listed(text):
    return [step.strip() for line in text.split("\n") for step in line.split(" | ") if step]


KINDS = {
    "view": (6, _listed(VIEWS)),
    "copy": (3, _listed(COPIES)),
    "arithmetic": (4, _listed(ARITHMETIC)),
    "reduction": (2, _listed(REDUCTIONS)),
    "product": (2, _listed(PRODUCTS)),
    "transform": (1, _listed(TRANSFORMS)),
    "write": (5, _listed(WRITES)),
    "reshape": (1, _listed(RESHAPES)),
    "break": (1, _listed(BREAKS)),
}
"""The weight of each kind, and its steps."""
