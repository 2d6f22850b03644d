"""PyTorch's modules on convsel."""
