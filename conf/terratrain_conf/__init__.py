"""Hydra presets. Defaults live in the settings dataclasses; these hold what differs."""
