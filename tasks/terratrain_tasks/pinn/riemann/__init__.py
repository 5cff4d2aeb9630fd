"""The Riemann problem of the 1-D Euler equations."""
