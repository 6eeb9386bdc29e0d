"""Distracting backgrounds. Each episode gets an endless stream of pictures; training and evaluation share none."""

import itertools
import logging
from collections.abc import Iterator
from contextlib import closing
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from zoo.errors import UsageError, first_line

SUFFIXES = {
    "images": (".bmp", ".jpeg", ".jpg", ".png", ".webp"),
    "video": (".avi", ".gif", ".mkv", ".mov", ".mp4", ".webm"),
}
HELD_OUT_EVERY = 5
CLIP_FRAMES = 500
SHAPES = 12
MUTED = 0.4
"""The saturation of generated colours, which is about that of camera footage."""


def _colours(rng: np.random.Generator, saturation: float, *shape: int) -> np.ndarray:
    """Of any hue and brightness."""
    grey = rng.uniform(0, 255, (*shape, 1))
    vivid = rng.uniform(0, 255, (*shape, 3))
    return (grey + saturation * (vivid - vivid.mean(-1, keepdims=True))).clip(0, 255).astype(np.float32)


def clutter(size: int, rng: np.random.Generator, saturation: float = MUTED) -> Iterator[np.ndarray]:
    """Discs and boxes that bounce about in front of a colour gradient."""
    grid = (np.mgrid[:size, :size] + 0.5).astype(np.float32) / size
    corners = Image.fromarray(_colours(rng, saturation, 2, 2).astype(np.uint8))
    backdrop = np.asarray(corners.resize((size, size), Image.Resampling.BILINEAR), np.float32)
    origins = rng.uniform(0, 2, (SHAPES, 2, 1, 1))
    speeds = rng.normal(0, 0.025, (SHAPES, 2, 1, 1))
    radii = rng.uniform(0.04, 0.16, (SHAPES, 1, 1))
    colours = _colours(rng, saturation, SHAPES)
    is_round = rng.random((SHAPES, 1, 1)) < 0.5
    for step in itertools.count():
        gaps = np.abs(grid - np.abs((origins + step * speeds) % 2 - 1).astype(np.float32))
        distances = np.where(is_round, np.sqrt(np.square(gaps).sum(1)), gaps.max(1))
        covers = ((radii - distances) * size + 0.5).clip(0, 1).astype(np.float32)[..., None]
        picture = backdrop.copy()
        for cover, colour in zip(covers, colours, strict=True):
            picture += cover * (colour - picture)
        yield picture


@lru_cache(maxsize=128)
def _frames_of(path: Path, size: int) -> np.ndarray:
    """[frames, size, size, 3], cropped to a square."""
    try:
        if path.suffix.lower() in SUFFIXES["images"]:
            with Image.open(path) as image:
                return np.asarray(ImageOps.fit(image.convert("RGB"), (size, size)))[None]
        from imageio_ffmpeg import read_frames

        logging.getLogger("imageio_ffmpeg").setLevel(logging.ERROR)  # It warns of every change of size.
        square = f"scale={size}:{size}:force_original_aspect_ratio=increase,crop={size}:{size}"
        options = ["-vf", square, "-frames:v", str(CLIP_FRAMES)]
        with closing(read_frames(str(path.absolute()), output_params=options)) as reader:
            next(reader)  # Its metadata.
            return np.stack([np.frombuffer(frame, np.uint8).reshape(size, size, 3) for frame in reader])
    except (OSError, RuntimeError, ValueError) as error:
        raise UsageError(f"Cannot read the background {path} ({first_line(error)[:100]}).") from error


def _share_of_files(kind: str, folder: Path, training: bool) -> list[Path]:
    if not folder.is_dir():
        raise UsageError(f"There is no folder {folder} to take backgrounds from.")
    files = sorted(path for path in folder.rglob("[!.]*") if path.suffix.lower() in SUFFIXES[kind] and path.is_file())
    if len(files) < 2:
        raise UsageError(
            f"{folder} must hold at least two files ({', '.join(SUFFIXES[kind])}): some are kept for evaluation."
        )
    return [path for index, path in enumerate(files) if (index % HELD_OUT_EVERY != 0) == training]


class Backgrounds:
    def __init__(self, kind: str, size: int, folder: str, training: bool) -> None:
        self.kind = kind
        self.size = size
        self.training = training
        self.files = _share_of_files(kind, Path(folder).expanduser(), training) if folder else []

    def episode(self, seed: int) -> Iterator[np.ndarray]:
        rng = np.random.default_rng([seed, self.training])
        shape = (self.size, self.size, 3)
        if self.kind == "color":
            return itertools.repeat(np.broadcast_to(rng.integers(0, 256, 3), shape))
        if self.kind == "noise":
            return (rng.integers(0, 256, shape) for _ in itertools.count())
        if self.kind == "saturated":
            return clutter(self.size, rng, saturation=1)
        if self.files:
            frames = _frames_of(self.files[rng.integers(len(self.files))], self.size)
            there_and_back = itertools.cycle([*frames, *frames[-2:0:-1]])
            return itertools.islice(there_and_back, int(rng.integers(len(frames))), None)
        moving = clutter(self.size, rng)
        return moving if self.kind == "video" else itertools.repeat(next(moving))
