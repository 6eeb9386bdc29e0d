from dataclasses import dataclass

from zoo.onpolicy.settings import OnPolicySettings


@dataclass(frozen=True, kw_only=True)
class PPOSettings(OnPolicySettings):
    """PPO is the shared on-policy learner with nothing added."""
