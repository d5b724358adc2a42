import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from rlref.agents.dqn.settings import DQNSettings
from rlref.agents.ppo.settings import PPOSettings
from rlref.networks.distributions import Categorical, Gaussian
from rlref.networks.inputs import Inputs
from rlref.networks.layers import NoisyLinear
from rlref.networks.network import build_network
from rlref.networks.torsos import convolutions
from rlref.spaces import Actions, Observations

ATARI = Observations(Box(0, 255, (4, 84, 84), np.uint8), frames=4)


def test_the_nature_network_has_the_published_size():
    network = build_network(DQNSettings(torso="nature", hidden=(512,)), ATARI, Actions(Discrete(6)))
    layers = [4 * 64 * 32 + 32, 32 * 16 * 64 + 64, 64 * 9 * 64 + 64, 3136 * 512 + 512, 512 * 6 + 6]
    assert sum(weight.numel() for weight in network.parameters()) == sum(layers)


@pytest.mark.parametrize("torso", ["compact", "nature", "impala", ((16, 8, 4), (32, 4, 2))])
@pytest.mark.parametrize("settings", [DQNSettings, PPOSettings])
def test_every_torso_serves_both_agents(settings, torso):
    network = build_network(settings(torso=torso, hidden=(8,)), ATARI, Actions(Discrete(6)))
    obs = torch.zeros(3, 4, 84, 84, dtype=torch.uint8)
    assert network.best_action(obs).numel() == network.value(obs).numel() == 3


@pytest.mark.parametrize("size", [(84, 84), (64, 50), (10, 10), (5, 37), (210, 160)])
def test_no_pixel_of_any_image_is_out_of_view(size):
    torch.manual_seed(0)
    image = torch.ones(1, 1, *size, requires_grad=True)
    convolutions((1, *size), ((16, 8, 4), (32, 4, 2), (32, 3, 2)), "elu")(image).sum().backward()
    assert (image.grad != 0).all()


def test_statistics_gathered_in_pieces_equal_those_of_the_whole():
    data = np.random.default_rng(0).normal([1000, 0], [2, 1e-4], (300, 2)).astype(np.float32)
    inputs = Inputs(Observations(Box(-np.inf, np.inf, (2,))), normalize=True)
    for piece in np.split(data, [1, 8, 200]):
        inputs.update(piece)
    standard = (data - data.mean(axis=0, dtype=float)) / data.std(axis=0, dtype=float)
    np.testing.assert_allclose(inputs(torch.tensor(data)), 5 * np.arcsinh(standard / 5), atol=1e-3)


def test_a_number_that_never_varied_is_not_blown_up():
    inputs = Inputs(Observations(Box(0, 20, (1,))), normalize=True)
    inputs.update(np.full((50, 1), 0.1, np.float32))
    assert inputs(torch.tensor([[1.1]])).item() == pytest.approx(1, abs=0.01)


def test_each_pixel_is_standardised_by_the_newest_frames_and_clipped():
    inputs = Inputs(Observations(Box(0, 255, (2, 1, 2), np.uint8), frames=2), normalize=True)
    inputs.update(np.array([[[[0, 0]], [[80, 10]]], [[[0, 0]], [[80, 14]]]], np.uint8))
    shown = inputs(torch.tensor([[[[88, 2]], [[255, 32]]]], dtype=torch.uint8))
    assert shown.flatten().tolist() == pytest.approx([1, -1, 5, 2])


def test_one_std_for_all_pixels_keeps_bright_ones_apart():
    observations = Observations(Box(0, 255, (1, 1, 3), np.uint8), frames=1)
    own, common = (Inputs(observations, normalize=True, pixel_std=std) for std in (None, 32))
    for inputs in (own, common):
        inputs.update(np.array([[[[80, 80, 60]]], [[[80, 80, 100]]]], np.uint8))
    frame = torch.tensor([[[[144, 208, 144]]]], dtype=torch.uint8)
    assert own(frame).flatten().tolist() == pytest.approx([5, 5, 64 / 28])
    assert common(frame).flatten().tolist() == [2, 4, 2]


def test_without_normalisation_pixels_are_scaled_and_numbers_pass():
    white = torch.full((1, 4, 84, 84), 255, dtype=torch.uint8)
    assert (Inputs(ATARI, normalize=False)(white) == 1).all()
    assert Inputs(Observations(Box(0, 20, (1,))), False)(torch.tensor([[17.0]])).item() == 17


def test_discrete_components_are_one_hot():
    space = Dict(a=Discrete(3, start=-1), b=MultiDiscrete([2, 2]))
    shown = Inputs(Observations(space), normalize=False)(torch.tensor([[-1.0, 1, 0]]))
    assert shown[0, 3:].tolist() == [1, 0, 0, 0, 1, 1, 0]


@pytest.mark.parametrize(("factorized", "sigma"), [(True, 0.5 / 4), (False, 0.017)])
def test_noise_starts_at_the_papers_size(factorized, sigma):
    layer = NoisyLinear(16, 3, 1, factorized, sigma=None)
    assert layer.weight_sigma.unique().tolist() == pytest.approx([sigma])
    assert layer.noise_size == (19 if factorized else 51)


def test_categorical_choices_follow_their_probabilities_and_skip_the_padding():
    choices = Categorical(np.array([2, 3]))
    outputs = torch.tensor([[0.25, 0.75, 99, 0.2, 0.3, 0.5]]).log().expand(20_000, 6)
    noise = torch.from_numpy(choices.draw_noise(np.random.default_rng(0), 20_000))
    drawn = choices.sample(outputs, noise)
    assert (drawn[:, 0].bincount() / 20_000).tolist() == pytest.approx([0.25, 0.75], abs=0.01)
    assert (drawn[:, 1].bincount() / 20_000).tolist() == pytest.approx([0.2, 0.3, 0.5], abs=0.01)
    assert choices.log_prob(outputs[:1], torch.tensor([[1, 0]])).exp().item() == pytest.approx(0.15)
    assert choices.entropy(outputs[:1]).item() == pytest.approx(0.5623 + 1.0297, abs=1e-3)


def test_gaussian_samples_have_the_learnt_spread():
    normal = Gaussian(2, initial_std=0.5)
    noise = torch.from_numpy(normal.draw_noise(np.random.default_rng(0), 20_000))
    drawn = normal.sample(torch.tensor([[3.0, -1]]), noise)
    assert drawn.mean(0).tolist() == pytest.approx([3, -1], abs=0.02)
    assert drawn.std(0).tolist() == pytest.approx([0.5, 0.5], abs=0.01)


def test_building_is_seeded_and_leaves_the_global_generator_alone():
    state = torch.get_rng_state()
    first, again, other = (
        build_network(DQNSettings(), ATARI, Actions(Discrete(2)), seed).body.outputs[0].weight
        for seed in (1, 1, 2)
    )
    assert first.equal(again) and not first.equal(other)
    assert torch.get_rng_state().equal(state)


@pytest.mark.parametrize(("boards", "gap"), [(True, 1 / (0.5 + 0.5)), (False, 1 / (0.5 + 8))])
def test_neighbouring_codes_on_a_board_stay_apart(boards, gap):
    space = Dict(image=Box(0, 255, (7, 7, 3), np.uint8))
    inputs = Inputs(Observations(space), normalize=True, boards=boards)
    key_and_ball = np.full((2, 147), [[5], [6]], np.float32)
    inputs.update(key_and_ball)
    key, ball = inputs(torch.from_numpy(key_and_ball))
    assert (ball - key).numpy() == pytest.approx(gap, rel=0.01)
