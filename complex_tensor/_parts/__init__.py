"""How the two parts of a complex tensor lie in memory, and their dtypes."""
