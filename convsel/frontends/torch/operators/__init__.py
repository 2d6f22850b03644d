"""The operators of `torch.ops.convsel`, and the functions in front of them."""
