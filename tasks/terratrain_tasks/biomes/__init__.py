"""Climate biomes by wavelet clustering, and their shifts told apart from noise."""
