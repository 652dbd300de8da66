"""The pointwise functions of diffusion models."""
