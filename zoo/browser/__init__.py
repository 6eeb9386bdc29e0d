"""The page of `zoo enjoy --browser`. Each tab has a worker process, which holds its policy and environment."""
