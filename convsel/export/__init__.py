"""A plan as C99: one more executor, for machines without Python."""
