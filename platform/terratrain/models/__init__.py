"""Model folders, and the registry."""
