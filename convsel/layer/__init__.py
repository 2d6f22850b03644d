"""Configuring and running one convolution."""
