"""What Polymorphic-GAN adds to StyleGAN2."""
