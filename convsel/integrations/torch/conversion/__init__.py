"""`convert` and `report`."""
