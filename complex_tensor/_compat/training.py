"""Names that have moved. This file goes once nothing imports it."""

from complex_tensor._compat.autograd import bump_versions  # noqa: F401
from complex_tensor._compat.dispatch import foreach_overloads  # noqa: F401
from complex_tensor._compat.wrapper import set_wrapper_data, stored_data, stored_grad  # noqa: F401
