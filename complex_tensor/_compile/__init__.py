"""What ``torch.compile`` and ``torch.export`` need: lowering, graph rewrites and caching."""
