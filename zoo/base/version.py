"""The release. It has a module of its own so that the core need not import its own front page."""

__version__ = "0.2.0"
