"""Timing calls, and a device's own ceilings and costs."""
