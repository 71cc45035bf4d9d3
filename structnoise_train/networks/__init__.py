"""The ladder VAE, the U-Net that it is built on, and the noise models."""
