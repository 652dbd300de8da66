"""A folder for each fused op. Its ``op.py`` states the contract of ``_fused/contract.py``."""
