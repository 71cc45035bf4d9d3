"""Noise2Noise (Lehtinen et al., 2018): training from two recordings of each scene, with no noise model."""
