"""A frozen model as data: its manifest and its files."""
