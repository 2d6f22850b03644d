"""The float64 oracle, the accuracy contract and hard data. No result is computed with them."""
