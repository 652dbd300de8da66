"""Small read-only tensors that are made once, so that a call need not launch a kernel for them."""

from collections.abc import Callable, Hashable

import torch
from torch import Tensor

from complex_tensor._compat.eager import current_onlooker, is_watched
from complex_tensor._compat.state import inference_mode
from complex_tensor._kernels.runtime import can_launch

# None is ever freed, since a CUDA graph may hold its address. Past the limits they are made anew.
_MOST_CONSTANTS, _MOST_ELEMENTS = 256, 2**16
_constants: dict[tuple[Hashable, torch.device], Tensor] = {}


def constant(key: Hashable, make: Callable[[], Tensor], user: Tensor) -> Tensor:
    """``make()``, for a kernel that will also read the real tensor ``user``."""
    recording = current_onlooker()
    if (recording is None and is_watched()) or not can_launch(user):
        return make()
    kept = _constants.get((key, user.device))
    if kept is not None:
        if recording is not None:
            recording.keep(kept)
        return kept
    with inference_mode(False):
        made = make()
    if len(_constants) >= _MOST_CONSTANTS or made.numel() > _MOST_ELEMENTS:
        return made
    if made.is_cuda:
        with torch.cuda.device(made.device):
            if torch.cuda.is_current_stream_capturing():
                return made
            torch.cuda.current_stream().synchronize()  # Any stream may read it next.
    _constants.setdefault((key, user.device), made)
    return made
