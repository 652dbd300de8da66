"""Programs and files of every release keep working. Each folder here was written by one."""

import json
import pickle
from pathlib import Path

import pytest
import torch

from complex_tensor import safetensors, to_native
from tests.released import contents, interface

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/names.jsonl"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


def _names(release):
    return dict(map(json.loads, (release / "names.jsonl").read_text().splitlines()))


def _breaks(old, new):
    """Why a call that fitted the parameters ``old`` may not mean the same with ``new``."""
    positions = {name: position for position, (_, name, _) in enumerate(new)}
    for position, (kind, name, default) in enumerate(old):
        if kind in ("*", "**"):
            if kind not in [other for other, *_ in new]:
                yield f"{kind}{name} is gone"
        elif name not in positions:
            yield f"{name} is gone"
        else:
            new_kind, _, new_default = new[positions[name]]
            if new_kind not in (kind, "") or (kind != "*," and positions[name] != position):
                yield f"{name} has moved"
            if default not in (None, new_default):
                yield f"the default of {name} was {default}, and is {new_default}"
    known = {name for _, name, _ in old}
    for kind, name, default in new:
        if name not in known and default is None and kind not in ("*", "**"):
            yield f"{name} is new and has no default"


def test_names_keep_their_paths_and_parameters(release):
    problems = []
    for path, old in _names(release).items():
        try:
            new = interface.parameters(found := interface.resolve(path))
        except (ImportError, AttributeError) as error:
            problems.append(f"{path}: {error}")
            continue
        if old is not None and not callable(found):
            problems.append(f"{path} cannot be called")
        # Without parameters of its own, an override has given way to torch's method.
        elif old is not None and new is not None:
            problems += [f"{path}: {problem}" for problem in _breaks(old, new)]
    assert problems == []


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ([["", "x", None], ["", "eps", "1"], ["", "more", "0"]], []),
        ([["", "x", None]], ["eps is gone"]),
        ([["", "x", None], ["*,", "eps", "1"]], ["eps has moved"]),
        ([["", "x", None], ["", "more", "0"], ["", "eps", "1"]], ["eps has moved"]),
        ([["", "x", None], ["", "eps", "2"]], ["the default of eps was 1, and is 2"]),
        ([["", "x", None], ["", "eps", "1"], ["*,", "y", None]], ["y is new and has no default"]),
    ],
)
def test_only_additions_are_compatible(new, expected):
    assert list(_breaks([["", "x", None], ["", "eps", "1"]], new)) == expected


def test_custom_ops_keep_their_names(release):
    released = set((release / "custom_ops.txt").read_text().split())
    assert released
    assert released - set(interface.custom_ops()) == set()


@pytest.mark.parametrize(
    ("file", "load"), [("tensors.pt", torch.load), ("tensors.safetensors", safetensors.load_file)]
)
def test_tensors_load(release, file, load):
    loaded = load(release / file)
    assert set(loaded) == set(contents.tensors())
    for name, z in loaded.items():
        layout, dtype = name.split()
        assert (z.is_planar, z.part_dtype) == (layout == "planar", getattr(torch, dtype))
        assert z.tolist() == contents.VALUES.tolist()


def _models(release):
    return torch.load(release / "models.pt", weights_only=False)


def test_every_layer_was_pickled(release):
    names = {path.partition(":")[2] for path in _names(release) if ".nn:" in path}
    assert {name for name in names if "." not in name} <= set(_models(release))


@pytest.mark.parametrize("name", contents.layers())
def test_a_pickled_layer_computes_the_same(release, name):
    layer, inputs, expected = _models(release)[name]
    torch.testing.assert_close(contents.results(layer, inputs), expected, rtol=1e-4, atol=1e-4)


def test_saved_weights_load_into_new_layers(release):
    layers = {name: layer for name, (layer, *_) in contents.layers().items()}
    safetensors.load_model(torch.nn.ModuleDict(layers), release / "models.safetensors")
    for name, (_, inputs, expected) in _models(release).items():
        found = contents.results(layers[name], inputs)
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4, msg=name)


def test_a_pickled_reference_to_a_conversion_loads():
    assert pickle.loads(b"ccomplex_tensor.tensor\nto_native\n.") is to_native
