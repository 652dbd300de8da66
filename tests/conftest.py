import gc
import os
from contextlib import ExitStack

import pytest
import torch

import complex_tensor
from tests.opdb import rotation

if "PYTEST_XDIST_WORKER" in os.environ:
    # The workers already use every core, as do the processes they start.
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


NO_CARD = "needs a CUDA device"
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
if INTERPRETED:
    from tests.kernels import cuda_c
    from tests.kernels.interpreter import install

    launches = install()
    cuda_c.install(launches)

    @pytest.fixture(autouse=True)
    def _count_launches(record_property):
        before = launches.total()
        yield
        record_property("launches", launches.total() - before)


def pytest_addoption(parser):
    parser.addoption(
        "--cpu-fast-path",
        action="store_true",
        help="let eager ops on the CPU use torch's complex kernels, as they do outside the tests",
    )


def pytest_configure(config):
    # A few files take most of the time, so xdist's fixed batches would leave a worker idle.
    if config.getoption("dist", None) == "load":
        config.option.dist = "worksteal"


def pytest_report_header():
    return f"torch {torch.__version__}, OPDB_TURN={rotation.TURN}"


def runs_kernels(path):
    """Such tests run on the card, or on the CPU in Triton's interpreter."""
    return path.name.startswith("test_kernels")


def _kernels_on_cpu(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return runs_kernels(item.path) and parameters.get("device") == "cpu"


def pytest_ignore_collect(collection_path):
    # Without a card, test_interpreter.py runs them in a process of its own.
    if runs_kernels(collection_path) and not (INTERPRETED or torch.cuda.is_available()):
        return True


def pytest_collection_modifyitems(items):
    # It takes minutes, which at the end of a run no other worker could share.
    items.sort(key=lambda item: item.path.name != "test_interpreter.py")
    if not INTERPRETED:
        items[:] = [item for item in items if not _kernels_on_cpu(item)]
    if not torch.cuda.is_available():
        for item in items:
            if item.get_closest_marker("cuda"):
                item.add_marker(pytest.mark.skip(reason=NO_CARD))


def pytest_collection_finish():
    # Or each full collection of garbage walks all of torch's operator database.
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_unconfigure():
    gc.unfreeze()


@pytest.fixture(autouse=True)
def _seeded():
    # `torch.manual_seed` saves a formatted stack for each kind of device that has not started.
    torch.default_generator.manual_seed(0)
    if torch.cuda.is_available():
        torch.cuda.manual_seed_all(0)


@pytest.fixture(autouse=True)
def _settable_backend_flags():
    """Importing torch's operator database freezes them."""
    with torch.backends.__allow_nonbracketed_mutation():
        yield


@pytest.fixture
def set_flag():
    """Sets an attribute of ``torch.backends`` for one test. ``monkeypatch`` may delete it after."""
    with ExitStack() as stack:

        def set_flag(backend, name, value):
            stack.callback(setattr, backend, name, getattr(backend, name))
            setattr(backend, name, value)

        yield set_flag


@pytest.fixture(
    params=["cpu"] if INTERPRETED else ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
)
def device(request):
    return request.param


@pytest.fixture(params=["planar", "interleaved"])
def layout(request):
    return request.param


@pytest.fixture(autouse=True)
def _strict(pytestconfig):
    real_kernels = not pytestconfig.getoption("cpu_fast_path")
    with complex_tensor.set_strict(), complex_tensor.set_real_kernels(real_kernels):
        yield
