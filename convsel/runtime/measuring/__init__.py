"""Timing of calls, and measurement of a device's peak rates and overheads."""
