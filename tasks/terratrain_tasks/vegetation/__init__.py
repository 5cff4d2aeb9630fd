"""Forecast any variable of a cube from its own past and its drivers, with a GPT."""
