"""The ways to step many environments at once. Only `vector` imports torch."""
