"""A year's warning of moving dunes, after Kochanski et al. 2019."""
