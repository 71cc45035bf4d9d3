"""Learn the noise, train the denoiser and freeze both."""
