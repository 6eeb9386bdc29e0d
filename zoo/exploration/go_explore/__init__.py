"""For a policy that has stalled: Go-Explore's search for better episodes, and self-imitation of those."""
