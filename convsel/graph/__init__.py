"""Graphs of operators, and the passes that make one plan of them, whatever their source."""
