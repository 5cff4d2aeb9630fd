"""Steady flow round a square in a channel."""
