"""Fused norms. The modules named ``triton_*`` hold the kernels, and are imported on first use."""
