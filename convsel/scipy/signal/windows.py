"""`scipy.signal.windows`, so that it can be imported by that path here too."""

from convsel.frontends.scipy.namespaces import forwarding_to

__getattr__, __dir__ = forwarding_to("scipy.signal.windows")
