"""Reads the convolutions of logs, CSV files and models, and reports on them."""
