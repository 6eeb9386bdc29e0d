"""Steps a second of `ppo` on Pong with one core, as each saving of its preset is added. Rewrites docs/speed.md.

python benchmarks/pictures.py
"""

import os

from harness import WORK, publish, steps_per_second, table, train

BRIEF = {"steps": 4224, "workers": 1, "score_episodes": 0}
RECIPES = {
    "The usual network, one each for actor and critic": {"shrink_pictures": False, "shared_trunk": False},
    "With `shared_trunk`": {"shrink_pictures": False},
    "And with `shrink_pictures`, as preset": {},
}

if __name__ == "__main__":
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
    rows = []
    for index, (name, settings) in enumerate(RECIPES.items()):
        run = train(WORK / "pictures" / str(index), "ppo", "ALE/Pong-v5", 1, BRIEF | settings, variables=one_thread)
        rows.append((name, f"{steps_per_second(run):.0f}"))
    publish("docs/speed.md", "pictures", table(("`ppo` on Pong, one core", "Steps/s"), rows))
