"""Recording play as a person would see it. Frames stream to ffmpeg, so memory stays flat."""

import os
import sys
from collections.abc import Generator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from rlref.envs.make import EnvMaker
from rlref.envs.simulators import InProcess
from rlref.envs.wrappers import Env, Info, Step, Wrapper
from rlref.errors import RlrefError, missing_extra

ATARI_FPS = 60
GIF_FPS = 20
MIN_HEIGHT = {".mp4": 400, ".gif": 200}  # players blur smaller frames
# One palette per frame, as ffmpeg would hold every frame in memory to make a common one.
_PALETTES = "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1"
CANNOT_RENDER = (
    "To record video, the env (or its factory) must take render_mode='rgb_array', and its "
    "render() must then return a uint8 RGB array [height, width, 3]."
)


def require_video_support(path: Path) -> Any:
    if path.suffix.lower() not in MIN_HEIGHT:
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
        # Hidden, so that one left by a kill is not taken for a video.
        self._partial = path.absolute().with_name(f".partial-{path.name}")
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
        frame = _rendered(self.env)
        try:
            if self._writer is None:
                self._writer, self._shape = self._open(*frame.shape[:2]), frame.shape
                self._writer.send(None)
            if frame.shape != self._shape:
                raise RlrefError(
                    f"render() gave {self._shape} and then {frame.shape}. A video needs one size."
                )
            self._writer.send(frame)
        except OSError:
            self._writer = None
            self._partial.unlink(missing_ok=True)
            raise self._not_written() from None

    def _not_written(self) -> RlrefError:
        return RlrefError(f"ffmpeg could not write {self._path}. Is there room on the disk?")

    def _open(self, height: int, width: int) -> Generator[None, np.ndarray | None, None]:
        suffix = self._path.suffix.lower()
        zoom = -(-MIN_HEIGHT[suffix] // height)
        scale = f"scale=iw*{zoom}:ih*{zoom}:flags=neighbor"
        if suffix == ".gif":
            rate = f"fps={min(self._fps, GIF_FPS)}:eof_action=pass"
            codec, pixels, options = "gif", "pal8", ["-vf", f"{rate},{scale},{_PALETTES}"]
        else:  # H.264 needs even sides
            codec, pixels = "libx264", "yuv420p"
            options = ["-vf", f"{scale},pad=ceil(iw/2)*2:ceil(ih/2)*2", "-preset", "veryfast"]
        return self._ffmpeg.write_frames(
            str(self._partial),
            (width, height),
            fps=self._fps,
            codec=codec,
            pix_fmt_out=pixels,
            macro_block_size=1,
            output_params=options,
            ffmpeg_log_level="error",
        )

    def close(self) -> None:
        super().close()
        if self._writer is not None:
            self._writer.close()
            self._writer = None
            if not (self._partial.is_file() and self._partial.stat().st_size):
                self._partial.unlink(missing_ok=True)
                raise self._not_written()
            self._partial.replace(self._path)


def _rendered(env: Env) -> np.ndarray:
    try:
        frame = np.asarray(env.render())
    except NotImplementedError:
        raise RlrefError(CANNOT_RENDER) from None
    if frame.ndim != 3 or frame.shape[2] not in (3, 4) or frame.dtype.kind not in "iu":
        raise RlrefError(CANNOT_RENDER)
    return np.ascontiguousarray(frame[..., :3], np.uint8)


def recording_simulator(maker: EnvMaker, path: Path) -> InProcess:
    """One env whose every frame, the skipped ones too, goes into the video."""
    require_video_support(path)
    if sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # or pygame prints an error, and goes on
    try:
        env = maker.make_bare("rgb_array")
    except RlrefError as error:
        if "render_mode" not in str(error):
            raise
        env = maker.make_bare()  # it may render without being asked to
    if env.render_mode != "rgb_array" or "rgb_array" not in env.metadata.get("render_modes", ()):
        with ExitStack() as unless_it_renders:
            unless_it_renders.callback(env.close)
            env.reset(seed=0)
            _rendered(env)
            unless_it_renders.pop_all()
    fps = ATARI_FPS if maker.settings.game else env.metadata.get("render_fps") or 30
    return InProcess([maker.wrap(Recorder(env, path, fps))], maker.frames)
