"""SciPy's functions on convsel."""
