"""From the arguments of SciPy's functions to what they compute.

Each `read_` function returns a `Call`, or the reason why the call is left to SciPy. That includes
every call that SciPy would refuse, so that the errors are its own. A reader may also raise one of
`REFUSALS` for those. An array is a `Placeholder` if its values are not on the host.
"""
