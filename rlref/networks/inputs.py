"""A network's first layer: from packed, raw observations to standardised numbers."""

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from torch import Tensor, nn

from rlref.spaces import Observations, categories, image_layout, is_coded_board, is_pixels

PIXEL_STD_OFFSET = 8
"""It keeps a pixel that has hardly changed from being blown up."""
CODE_STD_OFFSET = 0.5
"""A board of whole numbers holds codes, and neighbouring ones must look different."""
LIMIT = 5.0
MOVE_SIZE = 2.1
"""What a late move is scaled to. Not a round number, since a scale of 1 means that none came."""


def _channels_last(planes: Tensor) -> Tensor:
    """[..., C, H, W] to [..., H, W, C]. With few channels, twice as fast as a permuted copy."""
    return torch.stack(planes.unbind(-3), dim=-1)


def _rounding(mean: np.ndarray) -> np.ndarray:
    """A change below this is float32's own."""
    return 1e-6 * np.abs(mean) + 1e-30


class StillInputs:
    """Numbers that stood still while their statistics were taken, and so have no scale yet.

    Each gets one from its first move, and a wider one from any move that is far larger.
    """

    def __init__(
        self, observations: Observations, columns: np.ndarray, mean: np.ndarray, scale: Tensor
    ) -> None:
        self._observations = observations
        self._columns, self._mean, self._scale = columns, mean[columns], scale
        self._set_reach()

    def _set_reach(self) -> None:
        scale = self._scale.cpu().numpy()[self._columns]
        self._reach = np.where(scale == 1, _rounding(self._mean), 2 * LIMIT / scale)

    def follow(self, obs: np.ndarray) -> None:
        if self._observations.cameras:
            obs = self._observations.seen(obs)
        moves = np.abs(obs[:, self._columns] - self._mean).max(axis=0)
        if np.count_nonzero(beyond := moves > self._reach):
            scale = self._scale.cpu().numpy().copy()
            scale[self._columns[beyond]] = MOVE_SIZE / moves[beyond]
            self._scale.copy_(torch.from_numpy(scale))
            self._set_reach()


class Inputs(nn.Module):
    """Standardises each number (each pixel by itself), and one-hot codes discrete components.

    The statistics change only in `update`. They are buffers, so they travel with the weights.
    """

    frozen = False  # if so, `update` only gives a scale to the inputs that had stood still
    count: Tensor
    mean: Tensor
    variance: Tensor
    scale: Tensor
    hot_columns: Tensor
    hot_values: Tensor
    as_is: Tensor

    def __init__(
        self,
        observations: Observations,
        normalize: bool,
        boards: bool = False,
        codes: bool = False,
        pixel_std: float | None = None,
    ) -> None:
        """With `codes`, boards of whole numbers pass as they are, for the torso to one-hot code."""
        super().__init__()
        self._observations, self.normalizes, self._pixel_std = observations, normalize, pixel_std
        planes, *sides = observations.seen_shape
        shape = (planes // observations.stack, *sides)
        self.register_buffer("count", torch.tensor(0))
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.zeros(shape))
        self._std_offset, self._fallback_std = np.zeros(shape), np.ones(shape)
        as_is, first = np.zeros(shape, bool), observations.camera_size  # cameras come first
        columns: list[int] = []
        values: list[int] = []
        for leaf in observations.kept:
            where = ... if observations.pixels else leaf.columns
            if isinstance(leaf.space, Box):
                # No other scale comes from a declared bound, which may mean "none".
                is_picture = observations.pixels or leaf.columns.start < first
                if is_picture or is_pixels(leaf.space):
                    self._std_offset[where], self._fallback_std[where] = PIXEL_STD_OFFSET, 255
                if boards and not is_picture and is_coded_board(leaf.space):
                    self._std_offset[where], as_is[where] = CODE_STD_OFFSET, codes
            elif isinstance(leaf.space, Discrete | MultiDiscrete):
                counts, starts = categories(leaf.space)
                self._fallback_std[where] = counts
                for column, (count, start) in enumerate(zip(counts, starts, strict=True)):
                    columns += [leaf.columns.start - first + column] * count
                    values += range(start, start + count)
        self.register_buffer("scale", torch.tensor(1 / self._fallback_std, dtype=torch.float32))
        self.register_buffer("hot_columns", torch.tensor(columns).long(), persistent=False)
        self.register_buffer("hot_values", torch.tensor(values).float(), persistent=False)
        self.register_buffer("as_is", torch.from_numpy(as_is[first:]), persistent=False)
        self._passes_codes = bool(as_is.any())
        self.shape = (planes + len(columns), *sides)

    def update(self, obs: np.ndarray) -> None:
        """Merges a batch into the running mean and variance (Chan et al. 1979)."""
        if self.frozen and (still := self.still_inputs()):
            still.follow(obs)
        if self.frozen or not self.normalizes:
            return
        frames = self._observations.newest_frame(obs)
        seen = int(self.count)
        mean, variance = (
            value.cpu().numpy().astype(np.float64) for value in (self.mean, self.variance)
        )
        chunk = max(1, 2_000_000 // mean.size)  # bounds the float64 copies
        for start in range(0, len(frames), chunk):
            batch = self._observations.seen(frames[start : start + chunk])
            share = len(batch) / (seen + len(batch))
            shift = batch.mean(axis=0, dtype=np.float64) - mean
            spread = batch.var(axis=0, dtype=np.float64)
            variance = (1 - share) * (variance + share * shift**2) + share * spread
            mean, seen = mean + share * shift, seen + len(batch)
        std = np.sqrt(variance) + self._std_offset
        if self._pixel_std is not None:
            std[self._std_offset == PIXEL_STD_OFFSET] = self._pixel_std
        self.count.fill_(seen)
        scale = 1 / np.where(std > _rounding(mean), std, self._fallback_std)
        for buffer, value in ((self.mean, mean), (self.variance, variance), (self.scale, scale)):
            buffer.copy_(torch.from_numpy(value.astype(np.float32)))  # MPS has no float64

    def image_offsets(self) -> np.ndarray:
        """What is added to each number's std, so that a run goes on with those it began with."""
        return np.zeros(0) if self._observations.pixels else self._std_offset

    def load_image_offsets(self, offsets: np.ndarray) -> None:
        for leaf in self._observations.kept if len(offsets) else ():
            if image_layout(leaf.space) and not self._std_offset[leaf.columns].any():
                self._std_offset[leaf.columns] = offsets[leaf.columns]

    def still_inputs(self) -> StillInputs | None:
        mean, variance = self.mean.cpu().numpy(), self.variance.cpu().numpy()
        still = (self._std_offset == 0) & (np.sqrt(variance) <= _rounding(mean))
        still[..., self.hot_columns.cpu().numpy() + self._observations.camera_size] = False
        if not (self.normalizes and still.any()):
            return None
        return StillInputs(self._observations, np.flatnonzero(still), mean, self.scale)

    def forward(self, obs: Tensor) -> Tensor:
        observations, mean, scale, parts = self._observations, self.mean, self.scale, []
        if first := observations.camera_size:
            parts.append(((obs[:, :first] - mean[:first]) * scale[:first]).clamp(-LIMIT, LIMIT))
            if first == len(mean):
                return parts[0]
            if obs.is_floating_point():  # as in an ONNX file
                obs = obs[:, first : len(mean)]
            else:
                obs = obs[:, observations.numbers_start :].contiguous().view(torch.float32)
            mean, scale = mean[first:], scale[first:]
        elif observations.takes_mask:
            obs = observations.seen(obs)
        if observations.pixels:
            mean, scale = (
                _channels_last(per_frame.repeat(observations.stack, 1, 1))
                for per_frame in (mean, scale)
            )
            standard = _channels_last(obs).float().sub_(mean).mul_(scale).clamp_(-LIMIT, LIMIT)
            return standard.permute(0, 3, 1, 2)
        standard = (obs - mean) * scale
        if self.normalizes:
            # A soft limit: a good policy reaches states far outside those that set the statistics,
            # and clipping would make them all look the same.
            standard = LIMIT * torch.asinh(standard / LIMIT)
        if self._passes_codes:
            standard = torch.where(self.as_is, obs, standard)
        parts.append(standard)
        if len(self.hot_columns):
            parts.append((obs.index_select(1, self.hot_columns) == self.hot_values).float())
        return torch.cat(parts, dim=1) if len(parts) > 1 else standard
