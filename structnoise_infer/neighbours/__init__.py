"""Movies and volumes: each plane is denoised alone, and then merged with its neighbours."""
