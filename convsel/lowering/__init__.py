"""Lowerings, which run a problem as one or more other problems and join their plans.

A lowering has a method's name and interface. It is tried when the method itself rejects a problem.
"""
