"""Devices, processes, seeds, atomic files and progress: nothing about pictures."""
