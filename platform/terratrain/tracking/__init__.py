"""A run's journal on disk, and its forwarding to MLflow."""
