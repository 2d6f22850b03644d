"""PyTorch on convsel."""
