"""The Lorenz system's parameters, from observations of its states."""
