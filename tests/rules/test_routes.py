import pytest
import torch

from complex_tensor import route

aten = torch.ops.aten


@pytest.mark.parametrize(
    ("op", "first", "last"),
    [
        (aten.mul.Tensor, "interceptor for conjugates and large GPU tensors", "pointwise rule"),
        (aten.mm.default, "interceptor inside torch.func", "binary nonlinear rule"),
        (aten.layer_norm.default, "interceptor inside torch.func", "composite"),
        (aten.erf.default, "fallback", "fallback"),
    ],
)
def test_the_ends_of_a_route(op, first, last):
    stops = route(op)
    assert (stops[0].kind, stops[-1].kind) == (first, last)


def test_the_route_of_a_view():
    # Views get their interceptors only once the process has needed them.
    kinds = [stop.kind for stop in route(aten.unfold.default)]
    assert [kind for kind in kinds if not kind.startswith("interceptor")] == ["replay", "view rule"]


@pytest.mark.parametrize(
    ("op", "file"), [(aten.logcumsumexp.default, "scans"), (aten.mm.default, "products")]
)
def test_a_route_looks_through_wrappers(op, file):
    assert route(op)[-1].code.startswith(f"complex_tensor._rules.{file}.")


def test_a_route_names_the_code():
    assert "complex_tensor._rules.functional._resampled" in [
        x.code for x in route(aten.avg_pool2d.default)
    ]
    assert ("shortcut", "complex_tensor._rules.movers") in [
        (x.kind, x.code[:28]) for x in route(aten.roll.default)
    ]
    with pytest.raises(TypeError, match="op must be an overload"):
        route(aten.mul)
