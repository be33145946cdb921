"""Sensorium's encoders and generator."""
