"""Both ways to compile, with Inductor's generated code. That is slow, so the CPU runs few cases."""

import subprocess
import sys
import uuid
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch._dynamo.utils import counters
from torch._inductor import config, metrics, tiling_utils
from torch._inductor.cpu_vec_isa import pick_vec_isa
from torch._inductor.scheduler import FusedSchedulerNode, SchedulerNode

import complex_tensor
from complex_tensor._compile.caching import rules_version
from tests.compiler.programs import PROGRAMS, WAYS, Way, assert_same_step, chain, mutate
from tests.helpers import assert_matches, randn


def on(device, inputs):
    return [x.detach().to(device).requires_grad_(x.requires_grad) for x in inputs]


def on_cpu_only_if(cases, wanted):
    return [
        pytest.param(device, *case, marks=[pytest.mark.cuda] * (device == "cuda"))
        for case in cases
        for device in ("cpu", "cuda")
        if device == "cuda" or case in wanted
    ]


_PROGRAMS = [(name, "native") for name in PROGRAMS] + [
    (name, way) for name in ("chain", "views", "writes") for way in WAYS[1:]
]


@pytest.mark.parametrize(
    ("device", "name", "way"),
    on_cpu_only_if(_PROGRAMS, [("constant", "native"), ("writes", "planar")]),
)
def test_program(device, name, way):
    (function, make_inputs), way = PROGRAMS[name], Way(way)
    assert_same_step(way.compile(function), function, on(device, make_inputs()), way.tensor)


@pytest.mark.parametrize(
    ("device", "way"), on_cpu_only_if([(way,) for way in WAYS], [("native",), ("interleaved",)])
)
def test_reads_of_an_input_come_before_the_write_to_it(device, way):
    native, way = randn(4, 6, device=device), Way(way)
    z, x = way.tensor(native), torch.randn(6, dtype=torch.float64, device=device)
    for pair in zip(way.compile(mutate, dynamic=True)(z, x), mutate(native, x), strict=True):
        assert_matches(*pair)
    assert_matches(z, native)


@pytest.mark.parametrize(
    ("device", "way", "dynamic"),
    on_cpu_only_if(
        [(way, dynamic) for way in WAYS for dynamic in (False, True)],
        [("planar", True), ("interleaved", False)],
    ),
)
def test_training_through_a_write_to_an_input(device, way, dynamic):
    def update(h, w):
        h += h.exp() @ w
        return h.mT @ h.conj()

    def with_state(update):
        return lambda x, w: (update(h := x * 0.25, w), h)

    way, inputs = Way(way), [randn(n, 5, device=device, requires_grad=True) for n in (3, 5)]
    compiled = way.compile(update, dynamic=dynamic)
    assert_same_step(with_state(compiled), with_state(update), inputs, way.tensor)


@pytest.mark.parametrize("way", [Way(way) for way in WAYS], ids=WAYS)
def test_the_triton_scheduler_makes_one_loop_of_the_chain(way):
    inputs = [way.tensor(randn(1, rows, 3072, dtype=torch.complex64)) for rows in (64, 64, 1, 1)]
    assert len(_scheduled(way.compile(chain), *inputs)) == 1


@pytest.mark.skipif(not pick_vec_isa(), reason="Inductor knows no vector instructions here")
def test_pairs_get_vector_code_on_the_cpu_and_other_graphs_do_not():
    def vector_loops(compiled, x):
        metrics.reset()
        assert_matches(compiled(x), function(x))
        return metrics.generated_cpp_vec_kernel_count

    def function(x):
        return x * x.real.sin() if x.is_complex() else x[..., 0] * x[..., 1].sin()

    z = randn(3, 64)
    with config.patch(force_disable_caches=True):
        assert vector_loops(complex_tensor.compile(lambda z: function(z)), z)
        assert not vector_loops(torch.compile(function), torch.view_as_real(z))


@pytest.mark.cuda
@pytest.mark.parametrize("way", [Way(way) for way in WAYS], ids=WAYS)
def test_the_chain_is_one_kernel(way):
    inputs = [randn(1, rows, 3072, device="cuda") for rows in (64, 64, 1, 1)]
    metrics.reset()
    result = way.compile(chain)(*map(way.tensor, inputs))
    assert metrics.generated_kernel_count == 1
    assert_matches(result, chain(*inputs))


@pytest.mark.cuda
@pytest.mark.parametrize("way", [Way(way) for way in WAYS], ids=WAYS)
def test_cuda_graphs(way):
    counters.clear()
    compiled = way.compile(chain, mode="reduce-overhead")
    for _ in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        assert_same_step(compiled, chain, on("cuda", PROGRAMS["chain"][1]()), way.tensor)
    assert not counters["inductor"]["cudagraph_skips"]


@pytest.mark.parametrize("way", [Way(way) for way in WAYS], ids=WAYS)
def test_singular_vectors_that_come_lazily_conjugated(way, device):
    def rebuilt(z):
        u, s, vh = torch.linalg.svd(z, full_matrices=False)
        return (u * s[:, None]) @ (vh * 2)

    compiled, z = way.compile(rebuilt), randn(2, 2, 3, device=device)
    for _ in range(2):
        assert_matches(compiled(way.tensor(z)), 2 * z)


@pytest.mark.parametrize("way", [Way(way) for way in WAYS[:2]], ids=WAYS[:2])
def test_the_cache_is_used_and_tells_conjugates_apart(way):
    z = randn(3)
    for _ in range(2):
        torch.compiler.reset()
        counters.clear()
        compiled = way.compile(lambda z: z * z)
        assert_matches(compiled(way.tensor(z)), z * z)
        assert_matches(compiled(way.tensor(z).conj()), (z * z).conj())
    assert counters["aot_autograd"]["autograd_cache_hit"] == 2


def test_a_second_process_finds_both_passes_in_the_cache():
    script = """
import sys, torch
from torch._dynamo.utils import counters
from tests.compiler.programs import assert_same_step
from tests.helpers import ours, randn
torch.compiler.config.cache_key_tag = sys.argv[1]
inputs = [randn(3, 4, requires_grad=True), randn(4, 2, requires_grad=True)]
compiled = torch.compile(lambda x, w: x @ w)
assert_same_step(compiled, torch.mm, inputs, lambda z: ours(z, "interleaved"))
print(counters["aot_autograd"]["autograd_cache_hit"])
"""
    command = [sys.executable, "-c", script, uuid.uuid4().hex]
    hits = [subprocess.check_output(command, cwd=Path(__file__).parents[2]) for _ in range(2)]
    assert list(map(int, hits)) == [0, 1]


def test_the_cache_key_is_the_same_in_every_process_until_a_rule_is_added():
    script = """
import torch, complex_tensor
from complex_tensor._compile.caching import rules_version
print(rules_version())
complex_tensor.register_simple(torch.ops.aten.floor.default)
print(rules_version())
"""
    root = Path(complex_tensor.__file__).parents[1]
    before, after = subprocess.check_output([sys.executable, "-c", script], cwd=root).split()
    assert before.decode() == rules_version().split("-")[0]
    assert after != before


def _scheduled(compiled, *inputs, inspect=lambda loop: loop):
    """The loops of the GPU's scheduler, on CPU tensors. No code is generated."""
    pytest.importorskip("triton")
    loops = []

    def stop(nodes):
        loops.extend(inspect(x) for x in nodes if isinstance(x, FusedSchedulerNode | SchedulerNode))
        raise RuntimeError("scheduled")

    with (
        config.patch(cpu_backend="triton", _post_fusion_custom_pass=stop, fx_graph_cache=False),
        mock.patch("torch._inductor.scheduler.has_triton", lambda: True),
        pytest.raises(RuntimeError, match="scheduled"),
    ):
        compiled(*inputs)
    return loops


def test_the_triton_scheduler_reads_both_halves_of_a_pair_in_one_loop():
    z = randn(4096, 64)
    assert (
        len(_scheduled(complex_tensor.compile(lambda z: z.real.sum(1) * 1j + z.imag.sum(1)), z))
        == 1
    )
    assert len(_scheduled(complex_tensor.compile(lambda z: z * 2 + 1), z)) == 1


def test_the_triton_scheduler_tiles_a_transpose_of_pairs():
    def directions(loop):
        accesses = tiling_utils.extract_normalized_read_writes(loop)
        return len(
            {tiling_utils.find_coalesced_var(x, accesses.var_ranges) for x in accesses.reads}
        )

    compiled = complex_tensor.compile(lambda z, w: z * w.mT)
    assert _scheduled(compiled, randn(256, 256), randn(256, 256), inspect=directions) == [2]


def test_the_triton_scheduler_makes_one_loop_of_each_step_of_a_stencil():
    def function(z, gate):
        for _ in range(3):
            z = torch.cat((z[:1], z[1:-1] + gate * (z[2:] - z[:-2]), z[-1:]))
        return z

    inputs = randn(64, 64), randn(64)
    with config.patch(force_pointwise_cat=True):  # as on a GPU
        assert len(_scheduled(complex_tensor.compile(function), *inputs)) == 3


def test_the_triton_scheduler_gets_no_copy_of_a_complex_tensor():
    def dtypes(loop):
        return {each.node.get_dtype() for each in loop.get_nodes()}

    compiled = torch.compile(lambda z: torch.cholesky_solve(z * 2, torch.linalg.cholesky(z)))
    z = Way("planar").tensor(randn(3, 20, 20, requires_grad=True))
    assert set().union(*_scheduled(compiled, z, inspect=dtypes)) == {torch.float64}


def test_the_triton_scheduler_keeps_a_long_formula_out_of_a_long_sum():
    def function(c, z):
        c = c.exp() / c
        return c, (c[:, None] * z).sum(-1)

    def works_once_a_row(loop):
        return loop.is_reduction() and any("exp" in x._body.op_counts for x in loop.get_nodes())

    inputs = randn(512), randn(512, 2048)
    assert not any(_scheduled(complex_tensor.compile(function), *inputs, inspect=works_once_a_row))
