"""Calls that go round the dispatcher. Each gives native's result or its listed error.

Run as a program, because a crash would take pytest along. Its arguments name the calls.
"""

import io
import re
import sys
import warnings

import numpy as np
import torch
from torch import Tensor
from torch.utils import dlpack

from complex_tensor import to_native
from tests.helpers import ours


def through_torchscript(z, n):
    file = io.BytesIO()
    torch.jit.save(torch.jit.trace(lambda x: x * z, n), file)
    file.seek(0)
    return torch.jit.load(file)(n)


def assigned_as_data(z, n):
    n.data = z
    return n


def reads_wrapper_storage(z, n):
    return len(Tensor.untyped_storage(z).clone().tolist()) >= 0


CALLS = {
    "to_dlpack": lambda z, n: torch.from_dlpack(dlpack.to_dlpack(z)),
    "Tensor.__dlpack__": lambda z, n: torch.from_dlpack(Tensor.__dlpack__(z)),
    "np.from_dlpack": lambda z, n: np.from_dlpack(z),
    "Tensor.tolist": lambda z, n: Tensor.tolist(z),
    "Tensor.numpy": lambda z, n: Tensor.numpy(z, force=True),
    "Tensor.__deepcopy__": lambda z, n: Tensor.__deepcopy__(z, {}),
    "Tensor.data_ptr": lambda z, n: Tensor.data_ptr(z) != 0,
    "Tensor.untyped_storage": reads_wrapper_storage,
    "Tensor.share_memory_": lambda z, n: Tensor.share_memory_(z),
    "Tensor.apply_": lambda z, n: Tensor.apply_(z, lambda x: 2 * x),
    "storage": lambda z, n: z.storage().tolist(),
    "list of scalars": lambda z, n: torch.tensor([z[0, 0], z[1, 1]]),
    "list of rows": lambda z, n: torch.tensor([z[0, :1], z[1, :1]]),
    "array of scalars": lambda z, n: np.array([z[0, 0], z[1, 1]]),
    "Tensor": lambda z, n: Tensor(z),
    "as_subclass": lambda z, n: z.as_subclass(Tensor),
    "_make_subclass": lambda z, n: Tensor._make_subclass(Tensor, z),
    "Variable": lambda z, n: torch.autograd.Variable(z),
    "data": assigned_as_data,
    "set_": lambda z, n: n.set_(z),
    "set_ with strides": lambda z, n: n.set_(z, 1, (2,), (1,)),
    "set_ to a storage": lambda z, n: z.set_(n.untyped_storage(), 1, (2,), (1,)),
    "new from a storage": lambda z, n: z.new(n.untyped_storage()),
    "map_": lambda z, n: n.map_(z, lambda a, b: a + b),
    "swap_tensors": lambda z, n: torch.utils.swap_tensors(z, n) or torch.stack((z, n)),
    "view as bytes": lambda z, n: z.view(torch.uint8),
    "_lazy_clone": lambda z, n: torch._lazy_clone(z),
    "full": lambda z, n: torch.full((2,), z[0, 0]),
    "alpha": lambda z, n: torch.add(n, n, alpha=z[0, 0]),
    "to_sparse": lambda z, n: z.to_sparse().to_dense(),
    "to_sparse_csr": lambda z, n: z.to_sparse_csr().to_dense(),
    "sparse values": lambda z, n: torch.sparse_coo_tensor([[0, 2]], z[0], (3,)).to_dense(),
    "csr values": lambda z, n: torch.sparse_csr_tensor([0, 2], [0, 1], z[0], (1, 2)).to_dense(),
    "sparse product": lambda z, n: n.to_sparse() @ z,
    "sparse sum": lambda z, n: z + n.to_sparse(),
    "sparse_mask": lambda z, n: z.sparse_mask(n.to_sparse()).to_dense(),
    "nested": lambda z, n: torch.nested.nested_tensor([z[0], z[1]]).unbind()[1],
    "as nested": lambda z, n: torch.nested.as_nested_tensor(z).unbind()[1],
    "TorchScript": through_torchscript,
}


EVERY_FORM = ("planar float32", "planar bfloat16", "interleaved float32", "interleaved bfloat16")
NOT_NATIVE_PAIRS = tuple(form for form in EVERY_FORM if form != "interleaved float32")
BFLOAT16 = tuple(form for form in EVERY_FORM if form.endswith("bfloat16"))
_NO_POINTER = "Cannot access data pointer|not supported by dlpack"
_NAMES_THE_FIX = r"as_interleaved\(\)"
# The forms that a call may refuse, and its message. In any other it must give native's result.
REFUSALS = {
    "to_dlpack": (NOT_NATIVE_PAIRS, _NO_POINTER),
    "Tensor.__dlpack__": (NOT_NATIVE_PAIRS, _NO_POINTER),
    "np.from_dlpack": (NOT_NATIVE_PAIRS, _NAMES_THE_FIX),
    "Tensor.tolist": (EVERY_FORM, "not supported for tensor subclasses"),
    "Tensor.numpy": (EVERY_FORM, "not supported for tensor subclasses"),
    "Tensor.__deepcopy__": (NOT_NATIVE_PAIRS, _NAMES_THE_FIX),
    "Tensor.data_ptr": (NOT_NATIVE_PAIRS, _NO_POINTER),
    "Tensor.apply_": (NOT_NATIVE_PAIRS, _NO_POINTER),
    "storage": (NOT_NATIVE_PAIRS, _NAMES_THE_FIX),
    "data": (EVERY_FORM, "incompatible tensor type"),
    "set_": (EVERY_FORM, f"{_NAMES_THE_FIX}|Could not set tensor of type"),
    "set_ with strides": (EVERY_FORM, _NAMES_THE_FIX),
    "set_ to a storage": (NOT_NATIVE_PAIRS, _NAMES_THE_FIX),
    "new from a storage": (NOT_NATIVE_PAIRS, _NAMES_THE_FIX),
    "map_": (EVERY_FORM, "not supported for tensor subclasses"),
    "view as bytes": (NOT_NATIVE_PAIRS, _NAMES_THE_FIX),
    "sparse values": (BFLOAT16, "must match dtype of sparse tensor"),
    "csr values": (BFLOAT16, "must match dtype of sparse tensor"),
    "sparse product": (EVERY_FORM, _NAMES_THE_FIX),
    "sparse sum": (EVERY_FORM, _NAMES_THE_FIX),
    "nested": (EVERY_FORM, "from the 'NestedTensorCPU' backend"),
    "as nested": (EVERY_FORM, _NAMES_THE_FIX),
    "TorchScript": (NOT_NATIVE_PAIRS, _NAMES_THE_FIX),
}


def values(result):
    result = to_native(result.clone()) if isinstance(result, Tensor) else result
    return np.array(result.tolist() if hasattr(result, "tolist") else result)


def main(names):
    warnings.simplefilter("ignore")
    native = torch.tensor([[1 + 2j, 3 - 4j], [0.5j, -2 + 1j]])
    for name in names:
        call = CALLS[name]
        expected = values(call(native.clone(), native + 1))
        refused_forms, message = REFUSALS.get(name, ((), ""))
        for form in EVERY_FORM:
            if form in BFLOAT16 and name == "view as bytes":
                continue  # the bytes differ by right
            print(name, form, flush=True)
            layout, dtype = form.split()
            z = ours(native, layout).cast_parts(getattr(torch, dtype))
            try:
                actual = values(call(z, native + 1))
            except (RuntimeError, TypeError, BufferError) as error:
                if form not in refused_forms or not re.search(message, str(error)):
                    raise
            else:
                np.testing.assert_allclose(actual, expected, err_msg=f"{name}, {form}")
    print("finished")


if __name__ == "__main__":
    main(sys.argv[1:])
