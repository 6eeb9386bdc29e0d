"""Gymnasium's spaces as flat named arrays, and a policy's outputs as members of the action space."""
