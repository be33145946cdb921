"""Model files: our own, and those that other StyleGAN2 programs write."""
