"""A sparse operand beside a ``ComplexTensor``, against the same op on dense native tensors."""

import pytest
import torch

from complex_tensor import ComplexTensorMode
from tests.helpers import assert_matches, ours, randn

pytestmark = pytest.mark.filterwarnings("ignore:Sparse CS. tensor support")

FORMS = {
    "sparse @ z": lambda s, z: s @ z,
    "z @ sparse": lambda s, z: z @ s,
    "conjugate": lambda s, z: s @ z.mH,
    "vector": lambda s, z: s @ z[0],
    "sparse.mm": lambda s, z: (torch.mm if s.layout == torch.strided else torch.sparse.mm)(s, z),
    "addmm": lambda s, z: torch.addmm(z, s, z, beta=2, alpha=1j),
    "addmm of a conjugate": lambda s, z: torch.addmm(z, s, z.conj()),
    "addmm_ to a conjugate": lambda s, z: z.clone().conj().addmm_(s, z),
    "add": lambda s, z: z + s,
    "add_": lambda s, z: z.clone().add_(s),
}
layouts = pytest.mark.parametrize("sparse_layout", [torch.sparse_coo, torch.sparse_csr], ids=str)


def check(form, dense, sparse, layout):
    native = randn(4, 4, device=dense.device, requires_grad=True)
    z = ours(native, layout)
    actual, expected = form(sparse, z), form(dense, native)
    assert_matches(actual, expected)
    for result in (actual, expected):
        result.abs().sum().backward()
    assert_matches(z.grad, native.grad)


@layouts
@pytest.mark.parametrize("name", FORMS)
def test_values_and_gradient(name, sparse_layout, layout, device):
    dense = randn(4, 4, device=device).tril()
    check(FORMS[name], dense, dense.to_sparse(layout=sparse_layout), layout)


@layouts
def test_real_matrix_is_promoted(sparse_layout, layout, device):
    real = randn(4, 4, dtype=torch.float64, device=device).tril()
    check(torch.matmul, real.cdouble(), real.to_sparse(layout=sparse_layout), layout)


@layouts
def test_elementwise_product_stays_sparse(sparse_layout, layout, device):
    dense, z = randn(4, 4, device=device).tril(), randn(4, 4, device=device)
    product = dense.to_sparse(layout=sparse_layout) * ours(z, layout)
    assert product.layout == sparse_layout
    assert_matches(product.to_dense(), dense * z)


def test_bfloat16_parts_are_widened(layout, device):
    dense = randn(4, 4, dtype=torch.complex64, device=device).tril()
    z = ours(torch.randn_like(dense), layout).cast_parts(torch.bfloat16)
    assert_matches(dense.to_sparse() @ z, dense @ z.as_interleaved())


def test_batched_product_heeds_conjugates(layout):
    dense = randn(1, 4, 4).tril()
    check(lambda s, z: s.bmm(z[None].conj()).conj() * (1 + 2j), dense, dense.to_sparse(), layout)


def test_conjugates_under_the_mode():
    dense, z, out = randn(4, 4).tril(), randn(4, 4), randn(4, 4)
    sparse = dense.to_sparse()
    with ComplexTensorMode():
        total = torch.addmm(z, sparse, z.conj())
        torch.mm(sparse, z, out=out.conj())
    assert_matches(total, z + dense @ z.conj())
    assert_matches(out.conj(), dense @ z)
