"""What every fused op shares: the contract, and all that is derived from it."""
