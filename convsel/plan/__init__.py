"""What a method gives and an executor takes: variants and plans, as plain data."""
