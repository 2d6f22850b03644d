"""A whole network as one plan. Nothing here knows the format that it came in."""
