"""Train PPO on CartPole, save it, load it, and play an episode in an ordinary Gymnasium loop."""

import gymnasium

import zoo

agent = zoo.make("ppo", "CartPole-v1", seed=1, backend="gymnasium", evaluations=0, score_episodes=10)
agent.train(steps=15_000)
agent.save("runs/example-pole")

agent = zoo.load("runs/example-pole")
env = gymnasium.make("CartPole-v1")
observation, info = env.reset(seed=0)
agent.reset()
episode_return = 0.0
done = False
while not done:
    observation, reward, terminated, truncated, info = env.step(agent.act(observation))
    episode_return += float(reward)
    done = terminated or truncated
print(f"Return: {episode_return}")
