"""Plain data: the configuration classes, `ConvProblem` and its notations, and the data types."""
