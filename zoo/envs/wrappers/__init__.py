"""What is put around an environment before an agent sees it."""
