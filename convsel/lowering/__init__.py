"""A problem as other problems, with their plans joined into one.

A lowering has a method's name and interface, and is asked where the method itself refuses.
"""
