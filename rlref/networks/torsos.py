"""Torsos: from standardised inputs to one vector of features per observation."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from rlref.errors import RlrefError
from rlref.networks.layers import ACTIVATIONS, HIDDEN_GAIN, orthogonal
from rlref.plugins import import_subclass, is_import_path
from rlref.settings.agent import AgentSettings
from rlref.spaces import (
    MAX_BOARD_CELLS,
    Layout,
    Leaf,
    Observations,
    board_layout,
    image_layout,
    is_coded_board,
)

# (channels, kernel, stride) per layer. `nature` is from Mnih et al. 2015.
CONVOLUTIONS = {
    "compact": ((16, 8, 4), (32, 4, 2), (32, 3, 2)),
    "nature": ((32, 8, 4), (64, 4, 2), (64, 3, 1)),
}
BOARD_CONVOLUTIONS = ((16, 3, 1), (32, 3, 1))
IMPALA_CHANNELS = (16, 32, 32)
HADAMAX_BLOCKS = ((32, 8, 4, 4), (64, 4, 2, 2), (64, 3, 3, 1))  # channels, kernel, pool, its stride


class FlattenChannelsLast(nn.Module):
    """Flattens in the order that the pixels have in memory, which saves a copy."""

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


class Scale(nn.Module):
    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = factor

    def forward(self, x: Tensor) -> Tensor:
        return x * self.factor


def one_hot_planes(board: Tensor, codes: int) -> Tensor:
    """[B, C, H, W] to [B, C * codes, H, W], with the channels last in memory."""
    cells = board.permute(0, 2, 3, 1).clamp(0, codes - 1).unsqueeze(-1)
    hot = cells == torch.arange(codes, dtype=board.dtype, device=board.device)
    return hot.flatten(3).to(board.dtype).permute(0, 3, 1, 2)


def convolutions(
    shape: Sequence[int], layers: Sequence[Sequence[int]], activation: str
) -> nn.Module:
    """Fits any image: kernels shrink to a small one, and padding keeps its edges in view."""
    channels, height, width = shape
    modules: list[nn.Module] = []
    for outputs, kernel, stride in layers:
        (k_h, pad_h, height), (k_w, pad_w, width) = (
            _fit(s, kernel, stride) for s in (height, width)
        )
        layer = nn.Conv2d(channels, outputs, (k_h, k_w), stride, (pad_h, pad_w))
        modules += [orthogonal(layer, HIDDEN_GAIN), ACTIVATIONS[activation]()]
        channels = outputs
    return nn.Sequential(*modules, FlattenChannelsLast())


def _fit(side: int, kernel: int, stride: int) -> tuple[int, int, int]:
    kernel = min(kernel, side)
    padding = (-(side - kernel) % stride + 1) // 2
    return kernel, padding, (side + 2 * padding - kernel) // stride + 1


class Residual(nn.Module):
    def __init__(self, channels: int, activation: str, spectral: bool = False) -> None:
        super().__init__()
        layers = [nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2)]
        first, second = map(spectral_norm, layers) if spectral else layers
        self.block = nn.Sequential(
            ACTIVATIONS[activation](), first, ACTIVATIONS[activation](), second
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.block(x)


def _impala_stages(channels: int, activation: str, width: int, spectral: bool) -> list[nn.Module]:
    modules: list[nn.Module] = []
    for outputs in (width * each for each in IMPALA_CHANNELS):
        modules += [nn.Conv2d(channels, outputs, 3, padding=1), nn.MaxPool2d(3, 2, padding=1)]
        modules += [Residual(outputs, activation, spectral) for _ in range(2)]
        channels = outputs
    return [*modules, ACTIVATIONS[activation]()]


def impala(channels: int, activation: str) -> nn.Module:
    """The large network of Espeholt et al. 2018, without its LSTM."""
    stages = _impala_stages(channels, activation, width=1, spectral=False)
    return nn.Sequential(*stages, FlattenChannelsLast())


def btr(channels: int, activation: str) -> nn.Module:
    """Impala at twice the width, with spectral norm in its residual blocks (Clark et al. 2025).

    From an 84x84 frame, the last pooling has just the windows of the paper's adaptive one to 6x6.
    """
    stages = _impala_stages(channels, activation, width=2, spectral=True)
    return nn.Sequential(*stages, nn.MaxPool2d(3, 2, padding=1), FlattenChannelsLast())


class ChannelNorm(nn.LayerNorm):
    """Over the channels of each pixel of [B, C, H, W]."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class Hadamard(nn.Module):
    """The product of two convolutions of one input, each through LayerNorm and GELU."""

    def __init__(self, channels: int, outputs: int, kernel: int) -> None:
        super().__init__()
        self.border = nn.ZeroPad2d(((kernel - 1) // 2, kernel // 2) * 2)  # which keeps the size
        layers = [orthogonal(nn.Conv2d(channels, outputs, kernel), gain=1) for _ in range(2)]
        self.left, self.right = (nn.Sequential(x, ChannelNorm(outputs), nn.GELU()) for x in layers)

    def forward(self, x: Tensor) -> Tensor:
        x = self.border(x)
        return self.left(x) * self.right(x)


def hadamax(channels: int) -> nn.Module:
    """Kooi et al. 2025: Nature's kernels at stride 1, with max-pooling where it has strides."""
    modules: list[nn.Module] = []
    for outputs, kernel, window, stride in HADAMAX_BLOCKS:
        pooling = nn.MaxPool2d(window, stride, padding=(window - stride) // 2, ceil_mode=True)
        modules += [Hadamard(channels, outputs, kernel), pooling]
        channels = outputs
    return nn.Sequential(*modules, FlattenChannelsLast())


def image_torso(shape: Sequence[int], settings: AgentSettings, alone: bool = True) -> nn.Module:
    torso = settings.torso
    if is_import_path(torso):
        return import_subclass(str(torso), nn.Module, "agent.torso")(tuple(shape))
    if torso in ("impala", "btr"):
        return (impala if torso == "impala" else btr)(shape[0], settings.activation)
    if torso == "hadamax":
        return hadamax(shape[0])
    channels, height, width = shape
    if torso == "compact" and settings.boards and height * width <= MAX_BOARD_CELLS:
        # Every cell matters, so nothing is strided, and a border marks the board's edge.
        bordered = (channels, height + 2, width + 2)
        board = convolutions(bordered, BOARD_CONVOLUTIONS, settings.activation)
        # At full size, its thousands of features would drown the observation's other parts.
        scale = [] if alone else [Scale((height * width) ** -0.5)]
        return nn.Sequential(nn.ZeroPad2d(1), board, *scale)
    layers = CONVOLUTIONS[torso] if isinstance(torso, str) else torso
    return convolutions(shape, layers, settings.activation)


def _images(observations: Observations, settings: AgentSettings) -> list[tuple[Leaf, Layout]]:
    """The parts of a vector that go through a torso. A user's takes boards and cameras."""
    images = []
    for leaf in observations.kept:
        layout = board_layout(leaf.space) if settings.boards else None
        if layout is None and (observations.cameras or not is_import_path(settings.torso)):
            layout = image_layout(leaf.space)
        if layout is not None:
            images.append((leaf, layout))
    return images


class ImagesAndNumbers(nn.Module):
    """For images inside a packed vector: each goes through a torso, and the rest passes by."""

    def __init__(self, observations: Observations, settings: AgentSettings) -> None:
        super().__init__()
        self._images = _images(observations, settings)
        codes = settings.board_codes if settings.boards else 0
        self._codes = [
            codes * (leaf.columns.start >= observations.camera_size and is_coded_board(leaf.space))
            for leaf, _ in self._images
        ]
        blanks = (
            self._image(torch.zeros(1, *observations.shape), i) for i in range(len(self._images))
        )
        alone = len(observations.leaves) == 1
        self.torsos = nn.ModuleList(image_torso(x.shape[1:], settings, alone) for x in blanks)

    def _image(self, x: Tensor, index: int) -> Tensor:
        leaf, layout = self._images[index]
        image = x[:, leaf.columns].unflatten(1, leaf.space.shape)
        if layout == "hw":
            image = image[:, None]
        elif layout == "hwc":
            image = image.permute(0, 3, 1, 2)
        return one_hot_planes(image, codes) if (codes := self._codes[index]) else image

    def forward(self, x: Tensor) -> Tensor:
        parts, start = [], 0
        for index, torso in enumerate(self.torsos):
            columns = self._images[index][0].columns
            parts += [x[:, start : columns.start], _features(torso, self._image(x, index))]
            start = columns.stop
        return torch.cat([part for part in (*parts, x[:, start:]) if part.shape[1]], dim=1)


def _normalize_convolutions(module: nn.Module) -> None:
    for name, child in module.named_children():
        if isinstance(child, nn.Conv2d):
            module.add_module(name, nn.Sequential(child, ChannelNorm(child.out_channels)))
        elif not isinstance(child, Hadamard):  # which has its own
            _normalize_convolutions(child)


def make_torso(
    observations: Observations,
    shape: tuple[int, ...],
    settings: AgentSettings,
    layer_norm: bool = False,
) -> tuple[nn.Module, int]:
    """The torso for inputs of this shape, and the number of its features.

    `layer_norm` follows each convolution, except in a user's torso, which stays as written.
    """
    torso: nn.Module
    if not observations.pixels and _images(observations, settings):
        torso = ImagesAndNumbers(observations, settings)
    elif is_import_path(settings.torso):
        torso = image_torso(shape, settings)
    elif observations.pixels:
        torso = image_torso(shape, settings).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    else:
        torso = nn.Identity()
    if layer_norm and not is_import_path(settings.torso):
        _normalize_convolutions(torso)
    with torch.no_grad():
        return torso, _features(torso.eval(), torch.zeros(2, *shape)).shape[1]


def _features(torso: nn.Module, x: Tensor) -> Tensor:
    features = torso(x)
    if features.dim() != 2:
        raise RlrefError(f"agent.torso must return [batch, features], not {list(features.shape)}.")
    return features
