"""The opt_einsum package, through which TensorLy and neuraloperator contract tensors."""

from types import ModuleType

from complex_tensor._compat.imports import when_imported


def contract_with_torch(cls: type) -> None:
    """opt_einsum picks its back end by the package of a class, and NumPy for one it lacks."""

    def add_alias(dispatch: ModuleType) -> None:
        dispatch._aliases[cls.__module__.partition(".")[0]] = dispatch._aliases["torch"]

    when_imported("opt_einsum.backends.dispatch", add_alias)
