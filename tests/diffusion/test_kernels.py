"""The fused functions as generated kernels."""

from tests.diffusion.fused_contract import *  # noqa: F403
