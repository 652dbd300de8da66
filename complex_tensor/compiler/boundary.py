"""Less host time for each ComplexTensor that enters or leaves compiled code."""

from complex_tensor.compat.dynamo import shorten_subclass_wrappers
from complex_tensor.compat.tracing import before_tracing
from complex_tensor.tensor import ComplexTensor, wrap

before_tracing(lambda: shorten_subclass_wrappers(ComplexTensor, "_parts", wrap))
