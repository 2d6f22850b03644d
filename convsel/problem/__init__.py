"""Plain data: the typed configs, the canonical problem and its string, and the data types."""
