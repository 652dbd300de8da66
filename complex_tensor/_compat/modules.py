"""The insides of ``nn.Module``."""

from typing import Any

from torch import nn


def own_parameters(module: nn.Module) -> dict[str, Any]:
    """The module's own table of parameters, whose values may be None."""
    return module._parameters


def own_buffers(module: nn.Module) -> dict[str, Any]:
    """The module's own table of buffers, whose values may be None."""
    return module._buffers


def refresh_cached_parameters(module: nn.Module) -> None:
    """Have modules that keep a second list of their parameters, as RNNs do, read them again."""
    module._apply(lambda tensor: tensor)
