"""The tasks that ship with terratrain."""
