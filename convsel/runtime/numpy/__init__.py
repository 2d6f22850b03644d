"""Running plans whose programs are NumPy routines."""
