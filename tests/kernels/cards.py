"""The cards that kernels are built for. Reading this needs no Triton."""

H100 = 90
#: By compute capability, the most bytes that one block may have: A100, Ada, Hopper and RTX 50.
SHARED_MEMORY = {80: 163 * 1024, 89: 99 * 1024, H100: 227 * 1024, 120: 99 * 1024}
