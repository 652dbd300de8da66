import itertools
import warnings

import pytest
import torch
from expecttest import assert_expected_inline
from torch.utils._python_dispatch import TorchDispatchMode

import complex_tensor
from complex_tensor import ComplexTensor
from tests.helpers import assert_matches, ours, randn

aten = torch.ops.aten
_library = torch.library.Library("registration_test", "DEF")
_numbers = itertools.count()


def define(signature, kernel, in_place_signature=None):
    """A new operator with a native kernel, and so no rule."""
    name = f"op{next(_numbers)}"
    _library.define(name + signature)
    _library.impl(name, kernel, "CPU")
    _library.impl(name, kernel, "CUDA")
    if in_place_signature:
        _library.define(f"{name}_{in_place_signature}")
        _library.impl(f"{name}_", lambda z, *args: z.copy_(kernel(z, *args)), "CPU")
    return getattr(torch.ops.registration_test, name).default


def test_simple_rule(layout, device):
    op = define("(Tensor z, Tensor index, int dim) -> Tensor", lambda z, i, d: z.index_select(d, i))
    complex_tensor.register_simple(op)
    native, index = randn(3, 4, device=device), torch.tensor([2, 0], device=device)
    result = op(ours(native, layout).conj(), index, 1)
    assert result.is_planar == (layout == "planar")
    assert_matches(result, op(native.conj(), index, 1))


def test_binary_nonlinear_rule_takes_a_real_side(layout, device):
    op = define("(Tensor z, Tensor w) -> Tensor", torch.kron)
    complex_tensor.register_binary_nonlinear(op)
    z, w = randn(2, 3, device=device), randn(2, 2, device=device)
    assert_matches(op(ours(z, layout), ours(w, layout)), op(z, w))
    assert_matches(op(z.real, ours(w, layout)), op(z.real, w))


def test_pointwise_rule_gets_numbers_options_and_an_in_place_variant(layout, device):
    op = define(
        "(Tensor z, Scalar shift=1, int turns=1) -> Tensor",
        lambda z, shift=1, turns=1: (z + shift) * 1j**turns,
        "(Tensor(a!) z, Scalar shift=1, int turns=1) -> Tensor(a!)",
    )

    @complex_tensor.register_pointwise(op)
    def formula(z, shift, turns):
        re, im = z[0] + shift[0], z[1] + shift[1]
        for _ in range(turns):
            re, im = -im, re
        return re, im

    native = randn(5, device=device)
    z = ours(native, layout)
    assert_matches(op(z), op(native))
    getattr(torch.ops.registration_test, f"{op.overloadpacket.__name__}_")(z, 2j, 3)
    assert_matches(z, op(native, 2j, 3))


def test_custom_rule_sees_lazy_signs(layout):
    op = define("(Tensor z) -> Tensor", lambda z: 1 - z.imag)
    complex_tensor.register_complex(op.overloadpacket, lambda z: z.conj().imag + 1)
    native = randn(3)
    assert_matches(op(ours(native, layout)), op(native))
    assert complex_tensor.rule_table()[op].family == "custom"


def test_op_without_a_rule_warns_once_or_raises(layout):
    op = define("(Tensor z) -> Tensor", lambda z: z * z)
    native = randn(3)
    z = ours(native, layout)
    with pytest.raises(NotImplementedError, match=f"no rule for {op}"):
        op(z)
    with complex_tensor.set_strict(False), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = op(z), op(z)
    assert [warning.category for warning in caught] == [complex_tensor.FallbackWarning]
    assert results[0].is_planar == z.is_planar
    assert_matches(results[1], native * native)


def test_fallback_writes_land(layout):
    op = define("(Tensor(a!) z) -> Tensor(a!)", lambda z: z.mul_(1j))
    native = randn(3)
    z = ours(native, layout)
    with complex_tensor.set_strict(False), pytest.warns(complex_tensor.FallbackWarning):
        assert op(z) is z
    assert_matches(z, native * 1j)


def test_bad_registrations_change_nothing():
    before = dict(complex_tensor.rule_table())
    with pytest.raises(ValueError, match="already has a rule") as duplicate:
        complex_tensor.register_simple(aten.exp.default)
    with pytest.raises(TypeError, match="op must be") as not_an_op:
        complex_tensor.register_simple("exp")
    assert_expected_inline(
        str(duplicate.value), """op aten.exp.default already has a rule, in the pointwise family"""
    )
    assert_expected_inline(
        str(not_an_op.value),
        """op must be an operator such as torch.ops.aten.exp.default, not 'exp'""",
    )
    assert dict(complex_tensor.rule_table()) == before


def real_ops(function):
    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if ComplexTensor in types:
                return NotImplemented
            if not op.is_view:
                names.append(op.overloadpacket.__name__)
            return op(*args, **(kwargs or {}))

    names = []
    with Recorder():
        function()
    return " ".join(names)


def test_real_ops_that_rules_emit():
    z, x = ours(randn(2, 3), "planar"), randn(2, 3, dtype=torch.float64)
    assert_expected_inline(real_ops(lambda: z * z), """mul mul sub mul mul add stack""")
    assert_expected_inline(real_ops(lambda: z * x), """mul mul stack""")
    assert_expected_inline(real_ops(lambda: z.sum(1)), """sum""")
    assert real_ops(lambda: z.mH[1:].imag) == ""


def test_composite_op_is_refused_since_its_rule_would_never_run():
    with pytest.raises(ValueError, match="special_erf is defined by other ops"):
        complex_tensor.register_complex(aten.special_erf, lambda z: z)
    assert aten.special_erf.default not in complex_tensor.rule_table()


def test_binary_nonlinear_rule_refuses_a_third_complex_operand(layout):
    op = define("(Tensor a, Tensor b, Tensor c) -> Tensor", lambda a, b, c: a * b * c)
    complex_tensor.register_binary_nonlinear(op)
    z = ours(randn(2), layout)
    with pytest.raises(TypeError, match="only the first two arguments"):
        op(z, z, z)
