"""What people type, and what it means or why it is refused."""

import subprocess
import sys
from dataclasses import replace

import hydra
import pytest
import yaml
from hydra.core.global_hydra import GlobalHydra

from rlref.config.conf_files import CONF, options
from rlref.config.resolve import resolve
from rlref.envs.suites import preset_of
from rlref.errors import RlrefError
from rlref.settings.identity import result_settings
from rlref.settings.kinds import agent_kinds
from rlref.settings.parsing import entries_for, flatten, parse_value
from rlref.settings.rules import to_config
from tests.support import ROOT, settings_of

SWITCHES = {"agent.double", "agent.noisy", "agent.dueling", "agent.head", "storage.prioritized"}
SWITCHES |= {"agent.munchausen", "agent.recurrent"}
MUJOCO_IDS = {"halfcheetah": "HalfCheetah-v5", "hopper": "Hopper-v5"}
PRESET_GAMES = {"mujoco": "Hopper", "minigrid": "DoorKey-5x5", "minatar": "asterix"}


def flat(words):
    return flatten(to_config(settings_of(words)))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("agent.gama=0.9", "Did you mean agent.gamma?"),
        ("+agent.typo=1", "Unknown setting agent.typo"),
        ("lr=0.1", "Did you mean agent.lr?"),
        ("agent.learning_rate=0.1", "Did you mean agent.lr?"),
        ("agent=dqn agent.capacity=10", "Did you mean storage.capacity?"),
        ("agnet=ppo", "Did you mean agent?"),
        ("eval=3", "eval is a section"),
        ("--seed 3", "key=value, with no dashes"),
        ("seed = 3", "Write key=value"),
        ("~seed", "seed=null"),
        ("seed=1,2", "add -m"),
        ("agent=dqn,ppo", "add -m"),
        ("agent.hidden=64", "a list such as [64,64]"),
        ("agent.hidden=(64,64)", "Cannot read 'agent.hidden=(64,64)'"),
        ("run_dir=", "run_dir is empty"),
        ("total_steps=1.5", "give a whole number"),
        ("agent.lr=nan", "give a number"),
        ("agent.gamma=1.1", "at least 0 and at most 1"),
        ("agent.lr=${nothing}", "'nothing' not found"),
        ("agent.optimizer=adamw", "Did you mean adam?"),
        ("experiment=../up", "plain name"),
        ("agent=dq", "Did you mean dqn?"),
        ("env=cartpol", "Did you mean cartpole?"),
        ("env=atari", "env.game=qbert"),
        ("env=LunarLander-v2", "LunarLander-v3"),
        ("env=pong env.id=CartPole-v1", "More than one env"),
        ("agent=ppo storage=replay", "learns from storage=rollout"),
        ("agent=ppo agent.double=true", "agent.double is a setting of dqn"),
        ("agent=dqn storage.rollout_steps=8", "is a setting of rollout"),
        ("agent=dqn storage.alpha=0.6", "needs storage.prioritized=true"),
        ("agent=dqn agent.atoms=11", "needs agent.head="),
        ("agent=dqn agent.target_tau=0.1 agent.target_every_steps=5", "exactly one"),
        ("agent=ppo agent.initial_std=0.1", "needs Box actions"),
        ("agent.ragged_actions=false", "agent.ragged_actions is no longer a setting"),
        ("agent.torso=nature", "shows no image"),
        ("env.grayscale=true", "would have no effect"),
        ("env=pong env.frame_skip=1 env.max_pool=true", "env.frame_skip above 1"),
        ("hydra/launcher=joblib", "add -m"),
        ("recipe=paper env=cartpole", "no recipe=paper"),
        ("recipe=papre", "Did you mean paper?"),
        ("resume=nowhere", "not a run folder"),
        ("--config-dir nowhere", "is not a folder"),
        ("--config-name nowhere", "no such file"),
        # These need the env, the network or the disk, and so come after the folder is claimed.
        ("agent=dqn env=pendulum", "Box"),
        ("init_from=nowhere.safetensors", "nowhere.safetensors"),
        ("device=cuda:99 experiment=x", "device=cuda:99 is not available"),
        ("run_dir=/dev/null/run", "/dev/null/run"),
    ],
)
def test_a_bad_config_gets_one_message_and_leaves_nothing(command, here, words, message):
    status, output = command("train", "wandb.mode=disabled", *words.split())
    assert status == 1 and output.startswith("Error: "), output
    assert message in output.splitlines()[0]
    assert not list(here.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("agent=PPO env=CartPole", {"agent.name": "ppo", "env.id": "CartPole-v1"}),
        ("agent=Double-DQN env=lunar_lander", {"agent.double": True, "env.name": "lunarlander"}),
        ("env=LunarLander-v3", {"env.id": "LunarLander-v3"}),
        ("env=Pong", {"env.game": "pong", "env.sticky_action_prob": 0}),
        ("env=SpaceInvaders", {"env.game": "space_invaders"}),
        ("env=ALE/Pong-v5", {"env.game": "pong", "env.sticky_action_prob": 0.25}),
        ("env=PongNoFrameskip-v4", {"env.game": "pong", "env.frame_skip": 4}),
        ("agent=dqn env.num_envs=1 total_steps=1e6", {"total_steps": 1_000_000}),
        ("agent=dqn env.num_envs=3 total_steps=1_000", {"total_steps": 1002}),
        ("agent=dqn storage.max_bytes=2GB +seed=4", {"storage.max_bytes": 2e9, "seed": 4}),
        ("run_dir=~/it's(1)/é experiment=007", {"run_dir": "~/it's(1)/é", "experiment": "007"}),
        ("hydra.run.dir=out", {"run_dir": "out"}),
        ("env=lunarlander env.kwargs.gravity=-5.0", {"env.kwargs": {"gravity": -5.0}}),
        ("env=pendulum agent.initial_std=0.1", {"agent.initial_std": 0.1}),
        ("agent=dqn env.num_envs=1 total_steps=777 storage.capacity=${total_steps}",
         {"storage.capacity": 777}),
    ],
)  # fmt: skip
def test_input_as_people_type_it(words, expected):
    config = flat(words)
    assert {key: config[key] for key in expected} == expected


@pytest.mark.parametrize("where", ["env=cartpole", "env=pong", "env=pong recipe=paper"])
@pytest.mark.parametrize(
    ("agent", "switch"), [("noisy_dqn", "agent.noisy=true"), ("double_dqn", "agent.double=true")]
)
def test_a_named_agent_is_dqn_plus_its_switch(where, agent, switch):
    named, switched = (
        result_settings(to_config(settings_of(f"{words} {where}")))
        for words in (f"agent={agent}", f"agent=dqn {switch}")
    )
    assert named == switched


def test_noise_replaces_epsilon_unless_the_user_sets_it():
    assert settings_of("agent=noisy_dqn").agent.epsilon.start == 0
    assert settings_of("agent=noisy_dqn agent.epsilon.end=0.01").agent.epsilon.start > 0.01


@pytest.mark.parametrize(
    ("words", "explores"),
    [("", True), ("agent.epsilon.start=0", False), ("recipe=general", False)],
)
def test_a_family_may_keep_epsilon_beside_the_noise(words, explores):
    settings = settings_of(f"agent=rainbow env=pong {words}")
    assert (settings.agent.epsilon.end > 0) is explores and settings.eval.epsilon == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", options("recipe", [CONF]))
def test_a_recipe_names_real_keys_and_a_real_env_and_flips_no_switch(name):
    recipe, family, place = name.split("/")
    content = yaml.safe_load((CONF / f"recipe/{name}.yaml").read_text()) or {}
    variants = content.pop("when", {})
    conditions = {word.partition("=")[0] for words in variants for word in words.split()}
    assert conditions <= {*SWITCHES, "env.id"}
    flips = {"agent.dueling", "agent.head"} if name == "large/pqn/atari" else ()  # as documented
    kind = family if family in agent_kinds() else settings_of(f"agent={family}").agent.kind
    chosen = {"recipe": recipe, "agent.kind": kind, "agent.family": family}
    if place in options("suite", [CONF]):
        chosen |= {
            "atari": {"env.game": "qbert"},
            "vector": {"env.id": "tests.toys:Loop"},
            "pixels": {"env.id": "tests.toys:Counter", "env.kwargs": {"image": True}},
        }[place]
    elif place in options("env", [CONF]):
        chosen |= flatten(yaml.safe_load((CONF / f"env/{place}.yaml").read_text()), "env.")
        chosen |= {"env.game": PRESET_GAMES[place]} if place in PRESET_GAMES else {}
    elif place in MUJOCO_IDS:
        chosen["env.id"] = MUJOCO_IDS[place]
    else:
        chosen["env.game"] = place
    settings = resolve(chosen)
    env = settings.env
    assert place in (env.name, env.suite, preset_of(env.id))  # else the file would never be read

    entries = entries_for(type(settings.agent))
    for layer in (content, *variants.values()):
        for key, value in flatten(layer).items():
            parse_value(key, value, entries[key])
            assert key not in SWITCHES or key in flips
            assert key != "storage.n_step" or family in ("rainbow", "btr", "sac")


def numbers_of(words):
    labels = ("env.game", "env.id", "env.name", "env.mask_guard", "recipe")
    return {key: value for key, value in flat(words).items() if key not in labels}


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "pqn", "dqn", "rainbow"])
def test_the_general_recipe_knows_no_game(agent):
    untuned = numbers_of(f"agent={agent} env=enduro")
    assert numbers_of(f"agent={agent} env=pong") != untuned
    for game in ("pong", "breakout", "enduro"):
        assert numbers_of(f"agent={agent} env={game} recipe=general") == untuned


def test_the_general_recipe_takes_cartpole_for_any_vector_env():
    unknown = numbers_of("env=gym env.id=tests.toys:Loop")
    assert numbers_of("env=cartpole recipe=general") == unknown != numbers_of("env=cartpole")


@pytest.mark.parametrize("name", options("example", [CONF]))
def test_each_example_resolves(name, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert settings_of(f"example={name}") != settings_of("")


def test_a_saved_config_can_start_the_same_run_again(here):
    for words in ("agent=rainbow env=cartpole", "agent=ppo env=pong"):
        settings = settings_of(words)
        (here / "saved.yaml").write_text(yaml.safe_dump(to_config(settings)))
        again = settings_of("--config-name saved.yaml seed=9")
        assert to_config(again) == to_config(replace(settings, seed=9))


class TestOwnFiles:
    @pytest.fixture
    def write(self, here):
        def write(name, text, encoding="utf-8"):
            (here / "mine" / name).parent.mkdir(parents=True, exist_ok=True)
            (here / "mine" / name).write_bytes(text.encode(encoding))

        return write

    @pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    def test_an_example_chooses_agent_and_env_however_it_was_saved(self, write, encoding):
        text = (
            "# @package _global_\n# Café\ndefaults:\n  - override /agent: noisy_dqn\n"
            "  - override /env: acrobot\n  - _self_\nagent:\n  lr:\xa01e-2\neval:\n"
        )
        write("example/study.yaml", text.replace("\n", "\r\n"), encoding)
        settings = settings_of("--config-dir mine example=study")
        assert (settings.agent.noisy, settings.agent.lr) == (True, 0.01)
        assert settings.env.id == "Acrobot-v1"

    @pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
    @pytest.mark.parametrize("label", ["1€", "é", "Größe"])
    def test_a_short_file_is_not_misread(self, write, label, encoding):
        write("a.yaml", f"experiment: {label}\n", encoding)
        assert settings_of("-cn mine/a").experiment == label

    def test_the_command_line_wins_over_a_whole_config(self, write):
        write("config.yaml", "agent: DQN\nenv: Acrobot-v1\nseed: 3\nrun_dir: out/${seed}\n")
        settings = settings_of("--config-path mine seed=4")
        assert (settings.agent.name, settings.env.id) == ("dqn", "Acrobot-v1")
        assert settings.run_dir == "out/4"
        assert settings_of("-cd mine -cn config agent=ppo").agent.name == "ppo"

    def test_a_group_of_ones_own(self, write):
        write("experiment/slow.yaml", "# @package _global_\nagent: {lr: 0.00007}\n")
        assert settings_of("--config-dir mine +experiment=slow").agent.lr == 0.00007

    @pytest.mark.parametrize(
        ("name", "text", "words", "message"),
        [
            ("agent/a.yaml", "gama: 1\n", "agent=a", "Did you mean agent.gamma?"),
            ("agent/a.yaml", "epsilon:\n\tend: 1\n", "agent=a", "line 2.*not tabs"),
            ("agent/a.yaml", "lr: 1\nlr: 2\n", "agent=a", "duplicate key lr"),
            ("agent/a.yml", "lr: 1\n", "agent=a", "only .yaml"),
            ("agent/ppo.yaml", "lr: 1\n", "", "name of a built-in file"),
            ("recipe/fast/ppo/x.yaml", "seed: 1\n", "", "would be ignored"),
            ("example/a.yaml", "seed: 1\n", "example=a", "# @package _global_"),
            ("example/a.yaml", "# @package _global_\nagent: dqn\n", "example=a", "override /agent"),
            ("experiment/a.yaml", "seed: 1\n", "experiment=a", r"write \+experiment=a"),
            ("a.yaml", "", "-cn a", "holds no settings"),
            ("a.yaml", "- seed\n", "-cn a", "not a list"),
            ("a.yaml", "defaults:\n  agent: dqn\n", "-cn a", "must be a list"),
            ("a.yaml", "hydra: {sweeper: {params: {seed: '1,2'}}}\n", "-cn a", "add -m"),
        ],
    )
    def test_a_bad_file_is_explained(self, write, name, text, words, message):
        write(name, text)
        with pytest.raises(RlrefError, match=message):
            settings_of(f"--config-dir mine {words}")


@pytest.mark.slow
def test_help_and_config_errors_do_not_wait_for_torch():
    script = """
import contextlib, sys
from rlref.app.cli import main
with contextlib.suppress(SystemExit):
    main(["train", "--help"])
for words in ("agent.gama=1", "agent=dqn storage.alpha=1", "-m seed=1,2 agent.lr=-1"):
    assert main(["train", *words.split()]) == 1
assert main(["train", "env=pong", "--cfg", "job"]) == 0
assert not {"torch", "wandb", "matplotlib", "scipy"} & sys.modules.keys()
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "noisy_dqn" in done.stdout and "lunarlander" in done.stdout


def test_the_callers_own_hydra_app_is_left_as_it_was(here):
    (here / "app.yaml").write_text("theirs: 1\n")
    with hydra.initialize_config_dir(str(here), version_base="1.3"):
        assert settings_of("agent=dqn").agent.name == "dqn"
        assert hydra.compose("app") == {"theirs": 1}
    with hydra.initialize_config_dir(str(here), version_base="1.3"):
        assert not GlobalHydra.instance().config_loader().get_group_options("agent")
