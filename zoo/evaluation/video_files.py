"""Frames to video files, keeping every one."""

import itertools
import math
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from zoo.base.files import replacing
from zoo.errors import ZooError

TILED_WIDTH = 1600

# H.264 that browsers play needs even sides and 4:2:0 colour, and starts sooner with its index first.
_MP4_OPTIONS = [
    "-vcodec", "libx264", "-preset", "veryfast", "-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-pix_fmt", "yuv420p",
    "-movflags", "+faststart",
]  # fmt: skip
_LOSSLESS_OPTIONS = ["-vcodec", "libx264rgb", "-preset", "ultrafast", "-qp", "0"]


def _ffmpeg(options: list[str], path: Path, chunks: Iterable[bytes] = ()) -> None:
    """Run ffmpeg with `chunks` as its input. imageio-ffmpeg's own writer would not say whether it had failed."""
    from imageio_ffmpeg import get_ffmpeg_exe

    with replacing(path) as scratch:
        scratch.touch()
        command = [get_ffmpeg_exe(), "-v", "error", "-y", *options, str(scratch.absolute())]
        with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
            assert process.stdin
            process.stdin.writelines(chunks)
        if process.returncode or not scratch.stat().st_size:
            raise ZooError(f"ffmpeg could not write {path}.")


def _write_gif(options: list[str], path: Path, chunks: Iterable[bytes] = ()) -> None:
    """Its palette depends on every frame. They wait for it in a file, where ffmpeg alone would keep them in memory."""
    with tempfile.TemporaryDirectory() as folder:
        frames, palette = Path(folder, "frames.nut"), Path(folder, "palette.png")
        _ffmpeg(options + _LOSSLESS_OPTIONS, frames, chunks)
        _ffmpeg(["-i", str(frames), "-vf", "palettegen"], palette)
        _ffmpeg(["-i", str(frames), "-i", str(palette), "-lavfi", "paletteuse=dither=none"], path)


def write_video(frames: Iterable[np.ndarray], path: Path, fps: float) -> int:
    """Stream frames to an .mp4 or .gif, and give their count. An old file is replaced only by a whole new one."""
    frames = iter(frames)
    first = next(frames)
    count = 0

    def chunks() -> Iterator[bytes]:
        nonlocal count
        for frame in itertools.chain([first], frames):
            if frame.shape != first.shape:
                raise ZooError(f"The frames change size, from {first.shape} to {frame.shape}.")
            count += 1
            yield frame.tobytes()

    height, width = first.shape[:2]
    source = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{width}x{height}", "-r", str(fps), "-i", "-"]
    if path.suffix.lower() == ".gif":
        _write_gif(source, path.expanduser(), chunks())
    else:
        _ffmpeg(source + _MP4_OPTIONS, path.expanduser(), chunks())
    return count


def shrunk_gif(video: Path, out: Path) -> Path:
    """A light preview of a video."""
    _write_gif(["-i", str(video.absolute()), "-vf", "fps=20,scale='min(320,iw)':-1:flags=lanczos"], out)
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
