"""Each kind of thing that a user can give as an environment."""
