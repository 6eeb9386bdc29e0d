"""Other libraries' models and settings, read as data. Nothing that a file names is imported, called or evaluated."""
