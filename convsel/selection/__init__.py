"""Choosing a variant: a pure function of the problem, the device's facts and shipped data."""
