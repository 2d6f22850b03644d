"""Fuzzing, and finding the cause of a fault."""
