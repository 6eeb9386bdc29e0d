"""A variant of SAC that prefers small actions. As a command:

zoo train examples/sac_variant.py:Gentle Pendulum-v1
"""

import zoo
from zoo_agents.sac.agent import SAC


class Gentle(SAC):
    def loss(self, batch, metrics):
        actions = self.policy(batch.now, {}).actions  # From -1 to 1.
        metrics["effort"] = actions.square().mean()  # It is logged with the others.
        return super().loss(batch, metrics) + 100 * metrics["effort"]


if __name__ == "__main__":
    torque = {}
    for name, kind in {"plain": SAC, "gentle": Gentle}.items():
        agent = zoo.make(kind, "Pendulum-v1", steps=1600, evaluations=0, score_episodes=0)
        agent.train()
        (episode,) = zoo.rollouts(agent, 1)
        torque[name] = float(abs(episode.actions).mean())
    print("The mean torque:", torque)
