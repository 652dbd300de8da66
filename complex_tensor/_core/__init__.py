"""The subclass, its operands, and the table of rules that dispatch reads."""
