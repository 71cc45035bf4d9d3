"""Statistics of noise, which training and inference share."""
