"""Conversion of raw sensor values to `Measurements`."""
