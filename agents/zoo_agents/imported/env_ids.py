"""From the id that a model was trained on to those that can be made today."""

import re
from typing import Any, NamedTuple

import gymnasium

_VERSIONED = re.compile(r"(?P<module>[\w.]+:)?(?P<stem>[\w./-]+)-v(?P<version>\d{1,3})", re.ASCII)
_ATARI = re.compile(r"(ale_py:)?(?P<new>ALE/)?(?P<game>[A-Z][A-Za-z0-9]*?)(?P<mode>NoFrameskip|Deterministic)?-v[045]")
_COURSE_LAKE = re.compile(r"(?P<id>FrozenLake-v\d)-(?P<map>4x4|8x8)(?P<firm>-no_?slippery)?.*", re.I)
_PACKAGES = {
    r"(Fetch|Hand|AdroitHand|PointMaze|AntMaze)[\w-]*": "gymnasium_robotics",
    r"Panda\w+": "panda_gym",
    r"\w+Bullet\w*Env": "pybullet_envs_gymnasium",
    r"(highway|parking|roundabout|merge|intersection)(-fast)?": "highway_env",
}
"""Where some well-known environments live now. The user is asked before one is imported."""
_FETCH_VERSION = 4
_CONTACTS_FOLLOW = {"Ant": 27, "Humanoid": 292, "HumanoidStandup": 292}


class Atari(NamedTuple):
    id: str
    args: dict[str, Any]
    game_skip: int


def stem_and_version(env_id: str | None) -> tuple[str | None, int]:
    match = _VERSIONED.fullmatch(env_id or "")
    return (match["stem"], int(match["version"])) if match else (env_id, -1)


def without_course_suffix(env_id: str) -> tuple[str, dict[str, Any]]:
    """The course's cards write the lake's arguments into its id: FrozenLake-v1-4x4-no_slippery."""
    if match := _COURSE_LAKE.fullmatch(env_id):
        return match["id"], {"map_name": match["map"], "is_slippery": not match["firm"]}
    return env_id, {}


def id_in_name(name: str) -> str | None:
    """The id in a file name such as ppo-LunarLander-v2.zip, if it is one of a known family."""
    stems = {spec.name for spec in gymnasium.registry.values()}
    for match in re.finditer(r"(?P<ale>ALE-)?(?P<stem>[A-Z][A-Za-z0-9]*)-v\d+", name):
        if match["ale"]:
            return match[0].replace("-", "/", 1)
        if match["stem"] in stems or match["stem"].endswith("NoFrameskip") or _package(match["stem"]):
            return match[0]
    return None


def _package(stem: str) -> str | None:
    return next((package for pattern, package in _PACKAGES.items() if re.fullmatch(pattern, stem)), None)


def as_atari(env_id: str | None, is_known_to_be: bool) -> Atari | None:
    """Today's id for a game, with the sticky actions and the frame skip that the old id stood for."""
    match = _ATARI.fullmatch(env_id or "")
    if not env_id or not match or not (match["new"] or match["mode"] or is_known_to_be):
        return None
    args = {"repeat_action_probability": 0.0} if env_id.endswith("-v4") else {}
    # The plain old ids skipped from 2 to 4 frames at random.
    game_skip = 1 if match["mode"] == "NoFrameskip" else 4 if match["new"] or match["mode"] else 3
    return Atari(f"ALE/{match['game']}-v5", args, game_skip)


def candidates(env_id: str) -> list[str]:
    """The id itself if it is still registered, and then its later versions, newest first."""
    match = _VERSIONED.fullmatch(env_id)
    if not match:
        return [env_id]
    stem, version = match["stem"], int(match["version"])
    package = _package(stem)
    prefix = match["module"] or (f"{package}:" if package else "")
    if stem.startswith("Fetch") and package:
        version = max(version, _FETCH_VERSION)  # The earlier ones are gone, or need mujoco-py.
    registered = [found for name, found in map(stem_and_version, gymnasium.registry) if name == stem]
    later = sorted((found for found in registered if found > version), reverse=True)
    spec = gymnasium.registry.get(f"{stem}-v{version}")
    is_retired = spec is None or "mujoco_py" in str(spec.entry_point)  # Those ids stay only to raise an error.
    versions = later if later and is_retired else [version, *later]
    return [f"{prefix}{stem}-v{found}" for found in versions]


def numbers_before_contacts(trained_on: str | None, env_id: str | None, size: int) -> int | None:
    """For a model that saw only zeros as its contact forces, how many numbers came before them."""
    stem, version = stem_and_version(env_id)
    if stem not in _CONTACTS_FOLLOW:
        return None
    was_mujoco_py = stem_and_version(trained_on)[1] <= 3
    if stem == "Ant":  # With or without the time feature.
        return _CONTACTS_FOLLOW[stem] if size in (111, 112) and (was_mujoco_py or trained_on == env_id) else None
    return _CONTACTS_FOLLOW[stem] if was_mujoco_py and version <= 4 else None  # Version 5 dropped others too.
