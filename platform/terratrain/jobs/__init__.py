"""Runs and sweeps that wait in a queue: Slurm's or Kubernetes'."""
