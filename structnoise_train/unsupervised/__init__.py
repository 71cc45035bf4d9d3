"""Training on noisy images alone, with a noise model as the likelihood."""
