import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from imageio_ffmpeg import get_ffmpeg_exe
from PIL import ImageColor

import zoo
from support import AGENTS, small
from zoo.evaluation.overlay import BLUE, Overlay
from zoo.evaluation.video_files import write_video


def ffmpeg(path, *words):
    return subprocess.run([get_ffmpeg_exe(), "-i", path, *words], capture_output=True)


def test_a_video_of_odd_size_keeps_every_frame_and_plays_in_browsers():
    agent = small("ppo")
    recording = zoo.record(agent, "é à/video.mp4", 3)
    evaluation = zoo.evaluate(agent, 3)
    decoded = ffmpeg(recording.path, "-f", "rawvideo", "-pix_fmt", "rgb24", "-")
    frames = np.frombuffer(decoded.stdout, np.uint8).reshape(-1, 34, 48, 3)
    steps = [step for length in evaluation.lengths for step in range(length + 1)]
    assert (frames[:, 20, 20, 1] / 30).round().tolist() == steps and recording.returns == evaluation.returns
    data = recording.path.read_bytes()
    assert b"h264" in decoded.stderr and b"yuv420p" in decoded.stderr and data.index(b"moov") < data.index(b"mdat")
    assert recording._repr_html_().startswith("<video")


def test_a_video_that_ffmpeg_cannot_write_is_an_error_and_the_old_one_stays(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    frames = np.zeros((3, 8, 8, 3), np.uint8)
    assert write_video(frames, Path("~/video.mp4"), 30) == 3
    before = Path("home/video.mp4").read_bytes()
    with pytest.raises(zoo.ZooError, match=r"write .*video\.mp4"):
        write_video(frames, Path("~/video.mp4"), -1)
    assert Path("home/video.mp4").read_bytes() == before


def test_recording_reads_no_dotenv_file():
    Path(".env").write_text("HF_TOKEN=another-account")
    code = (
        "import numpy, os, pathlib; from zoo.evaluation.video_files import write_video;"
        "write_video(numpy.zeros((1, 8, 8, 3), 'uint8'), pathlib.Path('video.mp4'), 30); print(os.getenv('HF_TOKEN'))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "None"


def test_a_population_is_recorded_side_by_side():
    recording = zoo.record(small("epo", population=4), "genes.gif", population=True)
    assert len(recording.returns) == 4 and b"94x66" in ffmpeg("genes.gif").stderr


def test_an_environment_that_cannot_be_drawn_says_so_and_leaves_no_file(tmp_path):
    with pytest.raises(zoo.UsageError, match="cannot be drawn"):
        zoo.record(small("ppo", "Match"), "video.mp4")
    assert not list(tmp_path.glob("*mp4"))


@pytest.mark.parametrize("name", AGENTS)
def test_an_overlay_shows_what_inspect_says_of_each_frame(name, monkeypatch):
    shown = []
    real_see = Overlay.see
    monkeypatch.setattr(Overlay, "see", lambda self, *step: (shown.append(step), real_see(self, *step)))
    agent = small(name, **({"core": "gru"} if name == "ppo" else {}))
    recording = zoo.record(agent, "thoughts.mp4", overlay=True)
    (episode,) = zoo.rollouts(agent, 1)
    assert recording.frames == len(episode) + 1 and recording.returns == [pytest.approx(episode.episode_return)]
    assert [seen.value for seen, _ in shown] == pytest.approx(agent.inspect(episode).value, abs=1e-4)
    assert np.allclose([action for _, action in shown], episode.actions)


def test_an_overlay_draws_the_likelier_action_longer():
    overlay = Overlay(small("ppo").spaces)
    overlay.see(zoo.Inspection(np.array([0.1, 0.0, 0.9]), None, None, None, None), 2)
    frame = overlay.beside(np.full((40, 50, 3), 7, np.uint8))
    lengths = (frame == ImageColor.getrgb(BLUE)).all(-1).sum(1)
    first, last = lengths[lengths > 0][[0, -1]]
    assert (frame[:, :400] == 7).all() and 8 * first < last < 10 * first
