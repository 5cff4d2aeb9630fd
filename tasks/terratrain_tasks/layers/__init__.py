"""Networks and helpers that are not particular to one task."""
