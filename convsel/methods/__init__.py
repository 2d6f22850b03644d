"""The methods. Each is a folder with its variants, their costs, and its NumPy version."""
