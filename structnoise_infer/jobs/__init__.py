"""Denoising as a user asks for it: an array, a file, a batch or a watched folder."""
