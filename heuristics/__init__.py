"""Selection data: known-config tables and device profiles."""
