"""Plain data: the typed configs, the canonical problem, device facts and errors."""
