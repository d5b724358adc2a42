import sys

import imageio_ffmpeg
import numpy as np
import pytest

import rlref
from rlref.errors import RlrefError
from tests.policy.support import random_policy, saved
from tests.support import train
from tests.toys import Loop


def frames_of(path):
    reader = imageio_ffmpeg.read_frames(str(path))
    about = next(reader)
    shape = (*about["size"][::-1], 3)
    return [np.frombuffer(frame, np.uint8).reshape(shape).astype(int) for frame in reader], about


class Painted(Loop):
    """Has odd sides, and declares no render modes."""

    def render(self):
        return np.full((5, 7, 3), [40 * self.t, 0, 200], np.uint8)


def test_pong_is_recorded_in_colour_at_every_frame(tmp_path):
    path, video = saved(random_policy("env=pong env.noop_max=0"), tmp_path), tmp_path / "play.mp4"
    rlref.evaluate([f"checkpoint={path}", "episodes=1", "max_episode_steps=10", f"video={video}"])
    frames, about = frames_of(video)
    assert (len(frames), about["fps"], about["size"]) == (41, 60, (320, 420))
    assert np.abs(frames[-1][150, 100] - [144, 72, 17]).max() < 8  # the brown of the court
    assert sorted(file.name for file in tmp_path.iterdir()) == ["alone.safetensors", "play.mp4"]


def test_recording_a_gif_changes_no_score(tmp_path):
    path, video = saved(random_policy("env=lunarlander"), tmp_path), tmp_path / "play.gif"
    words = [f"checkpoint={path}", "episodes=1", "max_episode_steps=15", "epsilon=1"]
    assert rlref.evaluate([*words, f"video={video}"]) == rlref.evaluate(words)
    frames, about = frames_of(video)
    assert about["codec"].startswith("gif") and len(frames) >= 6 and (frames[0] != frames[-1]).any()
    assert (frames[0] == [128, 102, 230]).all(axis=2).any()  # the lander


def test_videos_during_training(tmp_path):
    words = "agent=ppo env.num_envs=1 storage.rollout_steps=8 total_steps=16 eval.every_steps=8"
    train(tmp_path, f"{words} eval.video=true", Painted)
    videos = sorted((tmp_path / "videos").iterdir())
    assert [video.name for video in videos] == [f"step-{step:012d}.mp4" for step in (8, 16)]
    reds = [frame[100, 100, 0] for frame in frames_of(videos[-1])[0]]
    assert reds == pytest.approx([0, 40, 80, 120, 160, 200], abs=8)


def test_an_env_that_cannot_render_is_refused_before_training(tmp_path):
    with pytest.raises(RlrefError, match="render_mode='rgb_array'"):
        train(tmp_path, "agent=ppo eval.video=true", Loop)
    assert not (tmp_path / "metrics.jsonl").exists()


def test_a_missing_extra_names_its_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    path = saved(random_policy("env=cartpole"), tmp_path)
    with pytest.raises(RlrefError, match=r"pip install .*\[video\]"):
        rlref.evaluate([f"checkpoint={path}", f"video={tmp_path / 'play.mp4'}"])
