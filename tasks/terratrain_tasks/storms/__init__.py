"""Storm prediction from satellite and radar images."""
