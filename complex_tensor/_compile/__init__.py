"""What ``torch.compile`` and ``torch.export`` need: lowering, graph rewrites and caching."""

# Importing these sets their hooks.
from complex_tensor._compile import boundary, outputs, packs, tangents  # noqa: F401
