"""`rlref export RUN FOLDER/`: what a repository on the Hugging Face Hub needs."""

import re
import shlex
import textwrap
from pathlib import Path
from typing import Any

from rlref import __version__
from rlref.config.composition import chosen_settings, compose
from rlref.config.conf_files import options
from rlref.config.request import parse_request
from rlref.envs.suites import preset_of
from rlref.errors import RlrefError, refuse_if
from rlref.files import require_writable, write_atomically
from rlref.overrides import spell
from rlref.paths import user_path
from rlref.policy.loading import POLICY_FILE, read_policy_file
from rlref.report.formats import escape_markdown
from rlref.report.single import plot_run
from rlref.runs.folder import RunFolder
from rlref.runs.recipes import CONF, current_recipes, recipe_values
from rlref.settings.env import FROM_PYTHON
from rlref.settings.identity import OPERATIONAL, is_among, result_settings
from rlref.settings.keys import Flat
from rlref.settings.kinds import find_agent
from rlref.settings.parsing import flatten
from rlref.settings.trust import require_trusted

_NEEDLESS_QUOTES = r"(?ai)(?<=[=\[,:])'(?!(?:true|false|null|none|inf|nan)')([a-z][\w:./-]*)'"
_CARD = """\
---
library_name: rlref
pipeline_tag: reinforcement-learning
tags: [reinforcement-learning, deep-reinforcement-learning]
---

# {title}

{score}

![The learning curve](curve.png)

The evaluation plays greedily, on seeds that training never uses, under these settings:

{protocol}

This command trains it again under rlref {version}{factory}:

{command}

To score it yourself, run `rlref evaluate checkpoint=hf://OWNER/REPO/policy.safetensors` with this
repository's name. In Python, `rlref.load_policy` takes the same address.
"""


def export_folder(source: str, out: Path, trust_code: bool) -> list[str]:
    """`source` is a finished run's folder, or one of its two policy files."""
    path = user_path(source)
    file = path if path.suffix == ".safetensors" else path / POLICY_FILE
    run = RunFolder(file.parent)
    if not run.holds_run or (result := run.result()) is None or result.status != "finished":
        raise RlrefError(
            f"{source} is not a finished run, and a model card needs one's settings and log. "
            "Give a run folder or its best.safetensors, once the run has ended."
        )
    policy, config = read_policy_file(file)[0], run.read_config()
    require_trusted({"agent.kind": config["agent"].get("kind")}, {"trust_code": trust_code})
    curve = run.path / "curve.png"
    files = {
        POLICY_FILE: file.read_bytes(),
        "README.md": _card(policy, config).encode(),
        "curve.png": (curve if curve.is_file() else plot_run(run.path)).read_bytes(),
    }
    for name, content in files.items():
        require_writable(target := out / name)
        refuse_if(
            target.exists() and target.read_bytes() != content,
            f"{target} exists, and nothing was written. Remove it, or choose another folder.",
        )
    for name, content in files.items():
        write_atomically(out / name, content)
    return list(files)


def _card(policy: dict[str, Any], saved: dict[str, Any]) -> str:
    config = _telling_settings(saved)
    name, factory = saved["agent"]["name"], config.get("env.id") == FROM_PYTHON
    env = config["env.name"] if factory else config.get("env.game") or config["env.id"]
    score = f"This policy was saved after {policy['step']:,} steps"
    if policy["eval_return"] is None:
        score += ", and was not evaluated."
    else:
        score += f". Its mean return under the protocol below is **{policy['eval_return']:.6g}**."
        score += " Some episodes were cut at the cap." * bool(policy.get("eval_cut"))
        score += " It was picked for that score, which flatters it." * ("eval_protocol" in policy)
    terms = ("eval.", "seed", "env.eval_kwargs", "env.max_episode_steps", "env.sticky", "env.noop")
    protocol = _overrides(
        {key: x for key, x in config.items() if key.startswith(terms) and x not in (None, [], {})}
    )
    return _CARD.format(
        title=escape_markdown(" ".join(f"{name} on {env}".split())),
        score=score,
        protocol=_as_code("\n".join(protocol)),
        version=__version__,
        factory=", if its settings go to `rlref.train` with the same `env_factory`" * factory,
        command=_as_code(shlex.join(["rlref", "train", *training_arguments(saved)])),
    )


def _telling_settings(saved: dict[str, Any]) -> Flat:
    """Without folders, accounts and hardware, which are nobody else's business."""
    flat, private = flatten(saved), tuple(key for key in OPERATIONAL if not key.startswith("eval."))
    return {key: flat[key] for key in flat if not is_among(key, private)} | result_settings(saved)


def training_arguments(saved: dict[str, Any]) -> list[str]:
    """The agent and the env, and every setting that today's recipe for them would not give."""
    name, config = saved["agent"]["name"], _telling_settings(saved)
    kind, agent = config["agent.kind"], find_agent(config["agent.kind"])
    preset = [f"agent={name}"] if name in options("agent", [CONF]) else [f"agent.kind={kind}"]
    env = preset_of(config.get("env.id"), config["recipe"]), config["env.name"]
    fixed = chosen_settings(compose(parse_request(preset)))
    fixed |= {"env.name": None, "seed": None, "storage.kind": config["storage.kind"]}
    unsaid = ["init_weights", "demos.digest", "demos.rows", "env.spec"]
    unsaid += ["env.id"] * (config.get("env.id") == FROM_PYTHON)

    def not_given(chosen: Flat) -> Flat:
        given = recipe_values(current_recipes(kind, agent), agent, chosen, *env) | fixed
        return {key: x for key, x in config.items() if x != given.get(key) and key not in unsaid}

    changed = not_given(config)
    # Silence implies values too: noise turns epsilon off, unless the command names it.
    silent = {key for key in config if key.startswith("agent.")} - changed.keys() - fixed.keys()
    changed |= not_given({key: x for key, x in config.items() if key not in silent})
    return preset + _overrides(changed)


def _overrides(values: Flat) -> list[str]:
    spelt = (f"{key}={spell(key, value, {})}" for key, value in values.items())
    return [re.sub(_NEEDLESS_QUOTES, r"\1", override) for override in spelt]


def _as_code(text: str) -> str:
    """Indented, since a user's text could close a fence."""
    return textwrap.indent(text, "    ")
