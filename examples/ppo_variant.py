"""A variant of PPO with a penalty on the KL from the old policy. As a command:

zoo train examples/ppo_variant.py:Cautious CartPole-v1
"""

import zoo
from zoo_agents.ppo.agent import PPO


class Cautious(PPO):
    def loss(self, batch, metrics):
        loss = super().loss(batch, metrics)
        return loss + 20 * metrics["kl"]  # The metrics still have their gradients.


if __name__ == "__main__":
    kl = {}
    for name, kind in {"plain": PPO, "cautious": Cautious}.items():
        cycles = []
        zoo.make(kind, "CartPole-v1", steps=5000, evaluations=0, score_episodes=0).train(callback=cycles.append)
        kl[name] = max(cycle.metrics["kl"] for cycle in cycles)
    print("The largest KL of an update:", kl)
