"""Labelled samples as the files that other models train on."""
