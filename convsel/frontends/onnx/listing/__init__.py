"""Listing the convolutions of a model, for `convsel explain`, `bench` and `tune`."""
