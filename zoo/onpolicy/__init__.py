"""The actor-critic policy and its clipped-gradient learner, shared by the on-policy agents."""
