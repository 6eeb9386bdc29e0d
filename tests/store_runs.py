"""Store a small run of each agent in the current format, for the tests that old ones still open.

Run it after adding an agent or a format version. It never replaces a stored run. If runs of the same format
now hold more, give a word for their new folder: `python tests/store_runs.py paged`.
"""

import json
import sys

import numpy as np

from support import AGENTS, TESTS, small
from zoo.models.migrations import FORMAT_VERSION

for name in AGENTS:
    folder = TESTS / "stored" / "-".join(["format", str(FORMAT_VERSION), *sys.argv[1:]]) / name
    if not folder.exists():
        agent = small(name, "CartPole-v1" if name == "dqn" else "Pendulum-v1", backend="gymnasium")
        agent.train(out=folder)
        seen = np.random.default_rng(0).uniform(-1, 1, (8, *agent.spaces.observation.shape)).round(2)
        actions = [np.asarray(agent.act(one)).tolist() for one in seen]
        (folder / "actions.json").write_text(json.dumps({"observations": seen.tolist(), "actions": actions}))
        (folder / ".lock").unlink(missing_ok=True)
