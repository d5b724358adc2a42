"""From a command's arguments to overrides that Hydra takes."""

import argparse
import ast
import logging
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, get_args

from rlref.config.conf_files import TEXT_KEYS, options
from rlref.errors import RlrefError, did_you_mean, refuse_if
from rlref.overrides import GROUPS, as_overrides, quoted
from rlref.paths import split_arguments, user_path
from rlref.runs.recipes import CONF
from rlref.settings.parsing import OPEN_KEYS, all_keys, unknown_key
from rlref.settings.schema import Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    arguments: list[str]  # as typed
    overrides: list[str]
    multirun: bool
    config_dirs: list[Path]
    config_file: Path | None  # a whole config of the user's
    show: str | None  # --cfg


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise RlrefError(f"{message}. Settings are written key=value, with no dashes; see --help.")


def _parser(command: str) -> argparse.ArgumentParser:
    lists = "\n".join(f"  {group + '=':<9}{' '.join(options(group, [CONF]))}" for group in GROUPS)
    recipes = " ".join(get_args(Settings.__annotations__["recipe"]))
    parser = _Parser(
        prog=f"rlref {command}",
        allow_abbrev=False,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog=f"choices:\n{lists}\n  recipe=  {recipes}\n\n"
        "common keys: seed total_steps stop_at_return device run_dir experiment resume agent.lr\n"
        "docs/configuration.md has them all; --cfg job shows their values.\n"
        "with -m, add hydra/launcher=joblib, slurm or ray to run jobs side by side.\n\n"
        f"example: rlref {command} agent=ppo env=pong seed=1",
    )
    add = parser.add_argument
    add("overrides", nargs="*", metavar="key=value")
    add("-m", "--multirun", action="store_true", help="sweep over a,b,c values")
    add("-cd", "--config-dir", action="append", metavar="DIR", help="a folder of your YAML files")
    add("-cp", "--config-path", action="append", metavar="DIR", help="also reads its config.yaml")
    add("-cn", "--config-name", metavar="NAME", help="a whole config of your own")
    add("-c", "--cfg", choices=["job", "hydra"], help="print the config, and stop")
    add("--resolve", action="store_true", help=argparse.SUPPRESS)  # it always is
    return parser


def parse_request(arguments: Sequence[str] | str, command: str = "train") -> Request:
    typed = [plain for each in split_arguments(arguments) for plain in _from_wandb_agent(each)]
    args = _parser(command).parse_intermixed_args(typed)
    named = (args.config_path or []) + (args.config_dir or [])
    folders = [folder for name in named if (folder := user_path(name).resolve()) != CONF]
    for folder in folders:
        refuse_if(not folder.is_dir(), f"--config-dir {folder} is not a folder.")
    own = [folder / "config.yaml" for folder in folders if (folder / "config.yaml").is_file()]
    file = None
    if args.config_name or (own and args.config_path):
        file = _config_file(args.config_name or "config", folders)
    elif own:
        log.warning(f"{own[0]} is not read. To use it, add --config-name config.")
    if file and file.parent not in (CONF, *folders):
        folders.append(file.parent)  # for the files that it names
    for folder in folders:
        _refuse_what_hydra_would_ignore(folder)
    overrides = [translate(override, folders, args.multirun) for override in args.overrides]
    return Request(typed, overrides, args.multirun, folders, file, args.cfg)


def _from_wandb_agent(argument: str) -> list[str]:
    """It writes `--key=value`, and its values as Python prints them: None, [64, 64], {'a': 1}."""
    match = re.fullmatch(r"(?s)(--)?([a-zA-Z][\w./]*)=(.*)", argument)
    if not match or match[2] == "cfg" or not (match[1] or "WANDB_SWEEP_ID" in os.environ):
        return [argument]
    _, key, text = match.groups()
    if text == "None" or text.startswith(("[", "{")):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return as_overrides({key: ast.literal_eval(text)}, {})
    return [f"{key}={text}"]


def _config_file(name: str, folders: list[Path]) -> Path | None:
    given, places = user_path(name), [*folders, Path.cwd()]
    if name.removesuffix(".yaml") == "config" and not folders and not given.is_file():
        return None  # rlref's own
    files = (place / f"{given}{ending}" for place in places for ending in (".yaml", ".yml", ""))
    if (file := next(filter(os.path.isfile, files), None)) is None:
        hint = did_you_mean(name, (path.name for place in places for path in place.glob("*.y*ml")))
        raise RlrefError(f"--config-name {name}: no such file in {places[0]}.{hint}")
    return file


def _refuse_what_hydra_would_ignore(folder: Path) -> None:
    for group in GROUPS:
        for name in sorted(set(options(group, [folder])) & set(options(group, [CONF]))):
            raise RlrefError(
                f"{folder / group / name}.yaml has the name of a built-in file, so Hydra would "
                f"ignore it. Rename it, say to my_{name}.yaml."
            )
    for group in ("recipe", "suite"):
        refuse_if(
            options(group, [folder]),
            f"{folder / group} would be ignored. Put those numbers in a file of "
            f"{folder / 'agent'} or {folder / 'env'}, which wins over the recipe.",
        )


def translate(override: str, folders: list[Path], multirun: bool) -> str:
    """One override as people type it, spelt so that Hydra takes it to mean the same."""
    left, equals, value = override.partition("=")
    key = left.lstrip("+~")
    prefix = left.removesuffix(key)
    refuse_if("~" in prefix, f"'{override}' is not a setting. Set it to null: {key}=null.")
    if not (equals and key):
        raise RlrefError(f"'{override}' is not a setting. Write key=value, with no spaces.")
    key = "run_dir" if key == "hydra.run.dir" else key
    if (key, value) == ("hydra/launcher", "submitit_slurm"):
        value = "slurm"  # the same launcher, set up to requeue
    is_literal = re.match(r"['\"]|null$|(choice|glob|range|sort|shuffle)\(", value)
    if key in GROUPS:
        names = [name.strip() for name in value.split(",")]
        names = [x if re.fullmatch(r"(?a)[a-zA-Z][\w/:.-]*", x) else quoted(x) for x in names]
        return f"{key}={value if is_literal else ','.join(names)}"
    if files := options(key, folders) if re.fullmatch(r"\w[\w/-]{,99}", key) else []:
        refuse_if(
            key in all_keys() and not prefix,
            f"Your folder {key}/ hides the setting of that name. To read one of its files, write "
            f"+{key}={files[0]}; to set {key}, do so inside that file.",
        )
        return f"{prefix}{key}={value}"  # a group of the user's own
    if key in TEXT_KEYS and not is_literal:
        value = ",".join(map(quoted, re.split(r", *(?![^{]*})", value) if multirun else [value]))
    if key.startswith(("hydra.", "hydra/")):
        return f"{prefix}{key}={value}"
    if key in all_keys() and key not in OPEN_KEYS:
        return f"{key}={'null' if value == 'None' else value}"
    if f"{key}.".startswith(("agent.", *(f"{name}." for name in OPEN_KEYS))):
        return f"++{key}={value}"  # an agent's own keys are checked once its kind is known
    raise unknown_key(key, [*all_keys(), *GROUPS])
