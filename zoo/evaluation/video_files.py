"""Frames to video files, keeping every one."""

import itertools
import math
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from zoo.base.files import replacing
from zoo.errors import ZooError

TILED_WIDTH = 1600


# H.264 that browsers play needs even sides and 4:2:0 colour, and starts sooner with its index first.
_MP4_OPTIONS = ["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-pix_fmt", "yuv420p", "-movflags", "+faststart"]
_GIF_OPTIONS = ["-vf", "split[a][b];[a]palettegen[p];[b][p]paletteuse=dither=none", "-pix_fmt", "pal8"]


def write_video(frames: Iterable[np.ndarray], path: Path, fps: float) -> int:
    """Stream frames to an .mp4 or .gif, and give their count. An old file is replaced only by a whole new one."""
    from moviepy.video.io.ffmpeg_writer import FFMPEG_VideoWriter

    frames = iter(frames)
    count = 0
    first = next(frames)
    codec, options = ("gif", _GIF_OPTIONS) if path.suffix.lower() == ".gif" else ("libx264", _MP4_OPTIONS)
    with replacing(path) as scratch:
        scratch.touch()
        size = first.shape[1::-1]
        with FFMPEG_VideoWriter(
            str(scratch.absolute()), size, fps, codec, preset="fast", ffmpeg_params=options
        ) as writer:
            process = writer.proc
            for frame in itertools.chain([first], frames):
                if frame.shape != first.shape:
                    raise ZooError(f"The frames change size, from {first.shape} to {frame.shape}.")
                writer.write_frame(frame)
                count += 1
        if process.returncode or not scratch.stat().st_size:
            raise ZooError(f"ffmpeg could not write {path}.")
    return count


def shrunk_gif(video: Path, out: Path) -> Path:
    """A light preview of a video."""
    from moviepy.config import FFMPEG_BINARY

    filters = f"fps=20,scale='min(320,iw)':-1:flags=lanczos,{_GIF_OPTIONS[1]}"
    with replacing(out) as scratch:
        command = [FFMPEG_BINARY, "-v", "error", "-y", "-i", video.absolute(), "-vf", filters, scratch.absolute()]
        if subprocess.run(command, stdin=subprocess.DEVNULL).returncode:
            raise ZooError(f"ffmpeg could not write {out}.")
    return out


def side_by_side(streams: list[Iterator[np.ndarray]], labels: list[str]) -> Iterator[np.ndarray]:
    """A labelled grid. A stream that ends early holds its last frame."""
    from PIL import Image, ImageDraw

    columns = {3: 3, 8: 4}.get(len(streams)) or math.ceil(math.sqrt(len(streams)))
    sheet = None
    for frames in itertools.zip_longest(*streams):
        for place, frame in enumerate(frames):
            if frame is None:
                continue
            tile = Image.fromarray(frame)
            tile.thumbnail((TILED_WIDTH // columns, TILED_WIDTH // columns))
            draw = ImageDraw.Draw(tile)
            draw.text((8, 6), labels[place], "white", font_size=16, stroke_width=2, stroke_fill="black")
            draw.rectangle((0, 0, tile.width - 1, tile.height - 1), outline="grey")
            sheet = sheet or Image.new("RGB", (tile.width * columns, tile.height * math.ceil(len(streams) / columns)))
            sheet.paste(tile, (place % columns * tile.width, place // columns * tile.height))
        yield np.array(sheet)
