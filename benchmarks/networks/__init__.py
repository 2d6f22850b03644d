"""Whole networks against their peers: `python -m benchmarks.networks`."""
