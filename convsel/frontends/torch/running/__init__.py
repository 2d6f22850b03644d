"""Convolving real tensors, below the dispatcher."""
