"""Which of this package's extras an environment needs, known without importing any of them."""

PREFIXES = {
    "atari": ("ALE/",),
    "dm-control": ("dm_control/",),
    "minatar": ("MinAtar/",),
    "minigrid": ("MiniGrid-", "BabyAI-"),
    "mujoco": (
        "Ant-v", "HalfCheetah-v", "Hopper-v", "Humanoid-v", "HumanoidStandup-v", "InvertedDoublePendulum-v",
        "InvertedPendulum-v", "Pusher-v", "Reacher-v", "Swimmer-v", "Walker2d-v",
    ),
    "robotics": (
        "FetchReach", "FetchPush", "FetchSlide", "FetchPickAndPlace", "HandReach", "HandManipulate", "AdroitHand",
        "PointMaze_", "AntMaze_", "FrankaKitchen",
    ),
}  # fmt: skip


def extra_by_name(env_id: str) -> str | None:
    if env_id.startswith("pettingzoo:"):
        return "pettingzoo"
    name = env_id.rpartition(":")[2]
    return next((extra for extra, prefixes in PREFIXES.items() if name.startswith(prefixes)), None)
