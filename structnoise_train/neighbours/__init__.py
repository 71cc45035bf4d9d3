"""Train the merger, which corrects a denoised plane with its denoised neighbours."""
