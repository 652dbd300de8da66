"""The ComplexTensors that enter and leave compiled code: their count, and their host time."""

from complex_tensor._compat.dynamo import count_written_inputs, shorten_subclass_wrappers
from complex_tensor._compat.tracing import before_tracing
from complex_tensor._core.tensor import ComplexTensor, wrap

before_tracing(lambda: count_written_inputs(ComplexTensor))
before_tracing(lambda: shorten_subclass_wrappers(ComplexTensor, "_parts", wrap))
