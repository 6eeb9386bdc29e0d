"""The tools of a study: plots, comparisons and tuning, for any agent."""
