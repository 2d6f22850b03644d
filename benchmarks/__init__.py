"""Measuring convsel beside its peers, and fitting the profiles. See docs/performance.md."""
