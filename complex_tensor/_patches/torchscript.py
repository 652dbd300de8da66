"""Saving TorchScript, which copies each tensor's storage without asking the dispatcher."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from complex_tensor._compat.dispatch import tree_leaves
from complex_tensor._compat.patching import TENSORS
from complex_tensor._core.tensor import ComplexTensor

_SAVERS = ("save", "save_to_buffer", "_save_for_mobile", "_save_to_buffer_for_mobile")


def _saved_values(script: Any) -> Iterator[Any]:
    functions = [script]
    if isinstance(script, torch._C.ScriptModule):
        contents = torch._C._jit_debug_module_iterators(script)  # type: ignore[attr-defined]
        yield from tree_leaves(list(contents["named_attributes_r"]))
        functions = [m._get_method(name) for m in contents["modules"] for name in m._method_names()]
    for function in functions:
        graph = function.inlined_graph
        yield from tree_leaves(
            [x.output().toIValue() for x in graph.findAllNodes("prim::Constant")]
        )


def _checked(save: Callable[..., Any]) -> Callable[..., Any]:
    def check_and_save(script: Any, *args: Any, **kwargs: Any) -> Any:
        for value in _saved_values(script):
            if isinstance(value, ComplexTensor):
                value._check_native_memory("torch.jit.save")
        return save(script, *args, **kwargs)

    return check_and_save


@TENSORS.patch(
    "the methods that save a `ScriptModule` or `ScriptFunction`",
    test="tests/patches/test_torchscript.py::test_saving_keeps_the_values_or_names_the_fix",
)
def _refuse_to_save_without_values() -> None:
    """For planar or bfloat16 parts they would write a file without values. They raise first."""
    for cls in (getattr(torch._C, name, object) for name in ("ScriptModule", "ScriptFunction")):
        for name in vars(cls).keys() & _SAVERS:
            setattr(cls, name, _checked(getattr(cls, name)))
