"""The agents that ship with policy-zoo. The core finds them through the `zoo.agents` entry points."""
