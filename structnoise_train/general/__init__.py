"""Training the general model: clean pictures under random noise, with no detector in mind."""
