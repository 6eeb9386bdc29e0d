"""From a simulator and a rule to a policy that keeps a limit, beats the rule, and is explained and exported."""

import gymnasium
import numpy as np

import zoo


class Workshop(gymnasium.Env):
    """Orders come in each day, and each one that waits costs 1. An hour of overtime finishes one more."""

    observation_names = ("orders waiting", "days left")
    action_names = ("no overtime", "one hour", "two hours")
    observation_space = gymnasium.spaces.Box(0, 100, (2,))
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.waiting, self.days = 3, 20
        return np.float32([self.waiting, self.days]), {}

    def step(self, hours):
        self.waiting = max(0, self.waiting + self.np_random.poisson(4) - 4 - hours)
        self.days -= 1
        return np.float32([self.waiting, self.days]), -float(self.waiting), self.days == 0, False, {"overtime": hours}


def every_other_day(observation):
    return int(observation[1]) % 2


agent = zoo.make("auto", Workshop, limits={"overtime": 10}, seed=1)
agent.train(steps=60_000)

print(zoo.compare([every_other_day, agent], episodes=300).table())
print(zoo.explain(agent, "workshop.html").importance)
zoo.export(agent, "workshop.onnx")
