"""The values that formulas compute with."""

from typing import NamedTuple

from torch import Tensor


class Pair(NamedTuple):
    """A complex value as two real tensors."""

    re: Tensor
    im: Tensor


Value = Pair | Tensor
"""A complex value, or a real one that was not padded with zeros."""
