"""Running the engine on real tensors, below PyTorch's dispatcher."""
