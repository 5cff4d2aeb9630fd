"""Ways to start a run's workers."""
