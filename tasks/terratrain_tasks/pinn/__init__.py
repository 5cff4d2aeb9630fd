"""Physics-informed networks, after Raissi et al. 2019. `core.py` is the file to read first."""
