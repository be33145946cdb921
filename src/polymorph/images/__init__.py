"""Reading pictures, and drawing sheets."""

from polymorph.images.pictures import read_picture

__all__ = ["read_picture"]
