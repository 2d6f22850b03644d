"""NumPy: the float64 oracle, the accuracy contract, and each method's own algorithm."""
