"""Running code that was written for native tensors: ``convert`` and the mode."""
