"""Separable filters: one or two passes to a launch, with every size and type as an argument."""
