"""Network parts that any agent can use."""
