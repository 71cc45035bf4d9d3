"""Training files as the networks see them: read, standardised, split and cut into crops."""
