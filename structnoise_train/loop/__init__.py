"""The one training loop, its clock, its ranks and its run folder."""
