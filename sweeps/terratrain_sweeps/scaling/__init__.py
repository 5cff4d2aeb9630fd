"""Scaling laws: fit one, say how far to trust it, and plan a larger run by it."""
