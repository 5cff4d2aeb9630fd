"""Networks that are not particular to one task."""
