"""Other libraries, which are changed if and when the program imports them."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from torch import Tensor

from complex_tensor._compat.dispatch import tree_map
from complex_tensor._compat.imports import when_imported
from complex_tensor._compat.patching import TENSORS
from complex_tensor._core.conversions import to_native
from complex_tensor._core.tensor import ComplexTensor, split


@TENSORS.patch(
    "opt_einsum's table of back ends",
    test="tests/patches/test_manifest.py::test_opt_einsum_contracts_with_torch",
)
def _contract_with_torch() -> None:
    """It goes by the package of a class, and would contract with NumPy, without a gradient."""
    when_imported(
        "opt_einsum.backends.dispatch",
        lambda module: module._aliases.update(complex_tensor=module._aliases["torch"]),
    )


def _values(z: Tensor) -> Tensor:
    return to_native(z.detach()).resolve_conj().resolve_neg()


# For each function that asks for an address, the tensor that stands in. Versions have some of them.
_SAFETENSORS_READERS: dict[str, Callable[[Any], Tensor]] = {
    "_to_ndarray": _values,
    "_tobytes": _values,
    "_find_shared_tensors": lambda z: split(z).parts[0],
    "_is_complete": lambda z: split(z).parts,
}


def _reading(function: Callable[..., Any], stand_in: Callable[[Any], Tensor]) -> Any:
    def replace(x: Any) -> Any:
        return stand_in(x) if isinstance(x, ComplexTensor) else x

    return lambda first, *args: function(tree_map(replace, first), *args)


@TENSORS.patch(
    "the functions of `safetensors.torch` that take an address",
    test="tests/distributed/test_safetensors.py::"
    "test_safetensors_own_functions_keep_complex64_weights",
)
def _let_safetensors_read() -> None:
    """Planar and bfloat16 parts have no address at which native pairs lie."""

    def wrap_readers(module: ModuleType) -> None:
        for name in _SAFETENSORS_READERS.keys() & vars(module):
            setattr(module, name, _reading(getattr(module, name), _SAFETENSORS_READERS[name]))

    when_imported("safetensors.torch", wrap_readers)
