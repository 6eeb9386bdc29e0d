"""Environments: how to make one, and the back ends that step many at once. Only `vector` may import torch."""
