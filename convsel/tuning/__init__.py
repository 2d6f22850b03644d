"""Measuring variants on a device."""
