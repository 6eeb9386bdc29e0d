"""A policy is an ordinary torch module. Read a hidden layer of a pretrained one with a forward hook."""

import torch

import zoo

agent = zoo.load("ppo", "CartPole-v1", pretrained=True)
activations = []
hook = agent.policy.actor.body.register_forward_hook(lambda module, inputs, output: activations.append(output))

env = agent.make_env()
observation, info = env.reset(seed=0)
for _ in range(100):
    observation, *_ = env.step(agent.act(observation))
hook.remove()

hidden = torch.cat(activations)  # [steps, units]
active_units = int((hidden > 0).any(dim=0).sum())
print(f"{active_units} of {hidden.shape[1]} units were active at some time in {len(hidden)} steps.")
