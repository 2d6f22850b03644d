"""Code that all methods share: plans, kernel arguments, cost counts and NumPy versions."""
