"""Programs from the fields that use complex tensors, run whole in each way."""
