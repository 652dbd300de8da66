"""Support for torch.distributed. It has no public names: torch's own functions are the API."""

import torch.distributed

if torch.distributed.is_available():
    from complex_tensor._distributed import collectives, sharding  # noqa: F401
