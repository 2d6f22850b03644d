"""A problem as other problems, with their plans joined into one.

A lowering has a method's name and interface, and is asked where the method itself refuses.
"""

from convsel.lowering import phases
from convsel.methods.method import Method

LOWERINGS: list[Method] = [phases.FFT_BY_PHASES]
