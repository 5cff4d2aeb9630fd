"""The `terratrain` command."""
