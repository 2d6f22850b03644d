"""The kinds of work that a network is made of."""
