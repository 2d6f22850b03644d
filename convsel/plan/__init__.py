"""Variants and plans: the plain data that a method produces and a runtime executes."""
