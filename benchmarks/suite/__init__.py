"""Tasks like those that users bring, each with the rule or the optimum to beat. run_suite.py trains on them.

A rule is a function that makes a policy for one episode, and the policy sees only what an agent sees. A rule's
arguments are its constants, which are the best of a search on other seeds than those of the scores.
"""
