"""Convolutions in one call, with PyTorch's conventions."""
