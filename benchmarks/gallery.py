"""Draws docs/gallery.gif: some of the pretrained models playing, side by side.

python benchmarks/gallery.py
"""

import numpy as np
from PIL import Image, ImageOps

import zoo
from processes import ROOT
from zoo.envs.rendering import follow_robot

HEIGHT = 160
FRAMES = 60
FRAME_MILLISECONDS = 80
MODELS = [
    # The agent, the task, and how many steps pass between frames.
    ("epo", "LunarLander-v3", 4),
    ("epo", "BipedalWalker-v3", 4),
    ("ppo", "Walker2d-v5", 8),
    ("sac", "FetchReach-v4", 1),
]


def frames_of(agent: str, task: str, stride: int) -> list[np.ndarray]:
    model = zoo.load(agent, task, pretrained=True)
    env = model.make_env("rgb_array")
    follow_robot(env)
    observation, _ = env.reset(seed=0)
    frames = []
    for step in range(FRAMES * stride):
        if step % stride == 0:
            frames.append(np.asarray(ImageOps.contain(Image.fromarray(env.render()), (2 * HEIGHT, HEIGHT))))
        observation, _, terminated, truncated, _ = env.step(model.act(observation))
        if terminated or truncated:
            observation, _ = env.reset()
    env.close()
    return frames


if __name__ == "__main__":
    strips = np.concatenate([frames_of(*model) for model in MODELS], axis=2)
    first, *rest = (Image.fromarray(strip).quantize(64) for strip in strips)
    first.save(ROOT / "docs/gallery.gif", save_all=True, append_images=rest, duration=FRAME_MILLISECONDS, loop=0)
