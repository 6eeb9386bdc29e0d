"""Replace the built-in encoder with your own network. The task is to say which half of a picture holds a square."""

from gymnasium.spaces import Box
from torch import Tensor, nn

import zoo
from zoo.testing.probes import probe_id


class ColumnEncoder(nn.Module):
    """Made from the observation space. It maps a batch of raw observations to [batch, features]."""

    def __init__(self, space: Box) -> None:
        super().__init__()
        _, width, _ = space.shape
        self.layer = nn.Linear(width, 16)

    def forward(self, pictures: Tensor) -> Tensor:
        brightest_in_each_column = pictures.amax(dim=(1, 3)) / 255
        return self.layer(brightest_in_each_column).relu()


BRIEF = {"num_envs": 16, "horizon": 8, "minibatch": 64, "learning_rate": 0.01, "evaluations": 0}

agent = zoo.make("ppo", probe_id("Spot"), encoder=ColumnEncoder, **BRIEF)
agent.train(steps=1_500)
agent.save("runs/example-spot")

# A saved model holds no code, so loading it needs the encoder again.
loaded = zoo.load("runs/example-spot", encoder=ColumnEncoder)
score = zoo.evaluate(loaded).mean_reward
print(f"Share of right answers: {score}")
