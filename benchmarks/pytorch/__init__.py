"""Whole PyTorch models against PyTorch: `python -m benchmarks.pytorch`."""
