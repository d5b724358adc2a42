"""Recording play as a person would see it. Frames stream to ffmpeg, so memory stays flat."""

import os
from collections.abc import Generator
from pathlib import Path
from typing import Any

import numpy as np

from rlref.envs.make import EnvMaker
from rlref.envs.simulators import InProcess
from rlref.envs.wrappers import Env, Info, Step, Wrapper
from rlref.errors import RlrefError, missing_extra

ATARI_FPS = 60
MIN_HEIGHT = 400
# One palette per frame, as ffmpeg would hold every frame in memory to make a common one.
_GIF_FILTER = "fps=20,split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1"


def require_video_support(path: Path) -> Any:
    if path.suffix.lower() not in (".mp4", ".gif"):
        raise RlrefError(f"video={path} must end in .mp4 or .gif.")
    try:
        import imageio_ffmpeg
    except ImportError:
        raise missing_extra("Recording video", "video") from None
    return imageio_ffmpeg


class Recorder(Wrapper):
    """Writes every frame of the env inside it. The file takes its name when this is closed."""

    def __init__(self, env: Env, path: Path, fps: float) -> None:
        super().__init__(env)
        self._ffmpeg, self._path, self._fps = require_video_support(path), path, fps
        self._partial = path.with_suffix(".partial" + path.suffix)
        self._writer: Generator[None, np.ndarray | None, None] | None = None

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        result = self.env.reset(seed=seed, options=options)
        self._write_frame()
        return result

    def step(self, action: Any) -> Step:
        result = self.env.step(action)
        self._write_frame()
        return result

    def _write_frame(self) -> None:
        frame: Any = self.env.render()
        if np.ndim(frame) != 3 or np.shape(frame)[2] < 3:
            raise RlrefError(
                "To record video, the env's render() must return an RGB array [H, W, 3]."
            )
        frame = np.ascontiguousarray(np.asarray(frame)[..., :3], np.uint8)
        if self._writer is None:
            self._writer = self._open(*frame.shape[:2])
            self._writer.send(None)
        self._writer.send(frame)

    def _open(self, height: int, width: int) -> Generator[None, np.ndarray | None, None]:
        if self._path.suffix.lower() == ".gif":
            codec, pixels, filters = "gif", "pal8", _GIF_FILTER
        else:  # players blur small frames, and H.264 needs even sides
            zoom = -(-MIN_HEIGHT // height)
            filters = f"scale=iw*{zoom}:ih*{zoom}:flags=neighbor,pad=ceil(iw/2)*2:ceil(ih/2)*2"
            codec, pixels = "libx264", "yuv420p"
        return self._ffmpeg.write_frames(
            str(self._partial),
            (width, height),
            fps=self._fps,
            codec=codec,
            pix_fmt_out=pixels,
            macro_block_size=1,
            output_params=["-vf", filters],
            ffmpeg_log_level="error",
        )

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
            self._writer = None
            self._partial.replace(self._path)
        super().close()


def recording_simulator(maker: EnvMaker, path: Path) -> InProcess:
    """One env whose every frame, the skipped ones too, goes into the video."""
    require_video_support(path)
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")  # pygame looks for a sound card otherwise
    cannot_render = RlrefError(
        "To record video, the env must take render_mode='rgb_array', list it in "
        "metadata['render_modes'], and return an RGB array from render()."
    )
    try:
        env = maker.make_bare("rgb_array")
    except RlrefError as error:
        raise (cannot_render if "render_mode" in str(error) else error) from None
    if "rgb_array" not in env.metadata.get("render_modes", ()):
        raise cannot_render
    fps = ATARI_FPS if maker.settings.game else env.metadata.get("render_fps") or 30
    return InProcess([maker.wrap(Recorder(env, path, fps))], maker.frames)
