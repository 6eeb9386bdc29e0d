"""Environments: where they come from, how they are wrapped, and what steps them."""
