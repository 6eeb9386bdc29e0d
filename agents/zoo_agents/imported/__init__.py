"""Models of Stable-Baselines3 and Q-tables, and RL Zoo's settings files. None of their code is ever run."""

from zoo.registry import AgentSpec, Importer
from zoo_agents.imported.hyperparameters import read_hyperparameters
from zoo_agents.imported.settings import ALGORITHMS, ImportedSettings
from zoo_agents.imported.sources import find_model, wanted_files

IMPORTER = Importer(
    spec=AgentSpec(
        summary="A model from another library",
        description="Its weights and statistics were converted, and it was not trained further.",
        settings=ImportedSettings,
        agent="zoo_agents.imported.model:ImportedModel",
    ),
    libraries=("stable-baselines3", "q-learning"),
    algorithms=ALGORITHMS,
    find=find_model,
    wanted_files=wanted_files,
    read_settings=read_hyperparameters,
)
