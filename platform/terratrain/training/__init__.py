"""The trainer: one loop for every task, on any number of workers."""
