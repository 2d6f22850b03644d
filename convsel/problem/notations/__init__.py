"""Parsers for the notations in which oneDNN and MIOpenDriver write a convolution."""
