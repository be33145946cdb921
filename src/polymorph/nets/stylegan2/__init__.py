"""StyleGAN2's generator."""
