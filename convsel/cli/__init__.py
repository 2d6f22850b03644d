"""The `convsel` command."""
