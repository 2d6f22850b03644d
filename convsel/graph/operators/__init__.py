"""The operators that a graph is made of."""
