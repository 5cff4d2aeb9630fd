"""Sweeps: many configs run by Ray Tune, and one analysis."""
