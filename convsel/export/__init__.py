"""Exports a plan as C99, for machines without Python."""
