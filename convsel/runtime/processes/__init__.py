"""Worker processes, for work that may crash or hang, or that holds a compiler's lock."""
