from rlref.formats.upgrade import FORMAT

__all__ = ["FORMAT"]
