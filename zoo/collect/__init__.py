"""Running a policy in environments: the collector, its rollouts, and self-play."""
