"""Other people's networks. Each takes images in [-1, 1], grey or colour, and is frozen."""
