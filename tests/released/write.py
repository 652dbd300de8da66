"""``python -m tests.released.write VERSION`` records a release. Run it on the oldest torch."""

import copy
import json
import pkgutil
import sys
from importlib import import_module
from pathlib import Path

import torch

import complex_tensor
from complex_tensor import safetensors
from tests.released import contents, interface


def _exporting_modules():
    found = pkgutil.walk_packages(complex_tensor.__path__, "complex_tensor.")
    names = ["complex_tensor", *(module.name for module in found)]
    return [name for name in names if "._" not in name and hasattr(import_module(name), "__all__")]


def write(folder):
    folder.mkdir()
    names = interface.public_names(_exporting_modules())
    lines = [json.dumps([name, interface.parameters(interface.resolve(name))]) for name in names]
    (folder / "names.jsonl").write_text("\n".join(lines) + "\n")
    (folder / "custom_ops.txt").write_text("\n".join(interface.custom_ops()) + "\n")

    torch.save(contents.tensors(), folder / "tensors.pt")
    safetensors.save_file(contents.tensors(), folder / "tensors.safetensors")

    torch.manual_seed(0)
    models = {}
    for name, (layer, *inputs) in contents.layers().items():
        with torch.no_grad():
            for weight in layer.parameters():
                weight += torch.randn_like(weight) / 4
        # A layer that has been used holds statistics and caches.
        contents.results(layer, inputs)
        models[name] = (layer, inputs, contents.results(copy.deepcopy(layer), inputs))
    torch.save(models, folder / "models.pt")
    whole = torch.nn.ModuleDict({name: layer for name, (layer, *_) in models.items()})
    safetensors.save_model(whole, folder / "models.safetensors")


if __name__ == "__main__":
    write(Path(__file__).parent / sys.argv[1])
