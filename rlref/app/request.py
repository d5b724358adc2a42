"""From the words that people type to words that Hydra takes."""

import argparse
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from rlref.app.conf_files import CONF, GROUPS, options
from rlref.errors import RlrefError, did_you_mean
from rlref.settings.parsing import OPEN_KEYS, all_keys, unknown_key

_TEXT_KEYS = (
    "run_dir",
    "resume",
    "init_from",
    "experiment",
    "hydra.sweep.dir",
    "wandb.project",
    "wandb.entity",
    "wandb.group",
)
_SYNONYMS = {"hydra.run.dir": "run_dir"}


@dataclass
class Request:
    overrides: list[str] = field(default_factory=list)
    multirun: bool = False
    config_dirs: list[Path] = field(default_factory=list)
    config_name: str = "config"
    show: str | None = None  # --cfg
    # Envs named by id or game, and not by a file: option name -> that file's content.
    env_options: dict[str, dict[str, Any]] = field(default_factory=dict)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise RlrefError(f"{message}. Settings are written key=value, with no dashes; see --help.")


def _parser(command: str) -> argparse.ArgumentParser:
    lists = "\n".join(f"  {group + '=':<9}{' '.join(options(group, [CONF]))}" for group in GROUPS)
    parser = _Parser(
        prog=f"rlref {command}",
        allow_abbrev=False,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog=f"choices:\n{lists}\n  recipe=  fast paper\n\n"
        "common keys: seed total_steps stop_at_return device run_dir experiment resume agent.lr\n"
        "docs/configuration.md has them all; --cfg job shows their values.\n\n"
        f"example: rlref {command} agent=ppo env=pong seed=1",
    )
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep over a,b,c values")
    parser.add_argument(
        "-cd", "--config-dir", "-cp", "--config-path", action="append", default=[], metavar="DIR",
        help="a folder of your own YAML files",
    )  # fmt: skip
    parser.add_argument("-cn", "--config-name", metavar="NAME", help="a whole config of your own")
    parser.add_argument("-c", "--cfg", choices=["job", "hydra"], help="print the config, and stop")
    parser.add_argument("--resolve", action="store_true", help=argparse.SUPPRESS)  # it always is
    return parser


def parse_request(words: Sequence[str], command: str = "train") -> Request:
    args = _parser(command).parse_intermixed_args([str(word) for word in words])
    request = Request(multirun=args.multirun, show=args.cfg)
    request.config_dirs = [Path(folder).expanduser().resolve() for folder in args.config_dir]
    if args.config_name:
        file = Path(args.config_name).expanduser()
        request.config_name = args.config_name
        if file.is_file() and not request.config_dirs:
            request.config_dirs, request.config_name = [file.resolve().parent], file.name
    request.config_dirs = [folder for folder in request.config_dirs if folder != CONF]
    _check_folders(request.config_dirs)
    if args.config_name and request.config_dirs:
        request.config_name = _primary_file(request)
    request.overrides = [_translate(word, request) for word in args.overrides]
    return request


def _primary_file(request: Request) -> str:
    """The path of the user's whole config, which is laid over rlref's own config.yaml."""
    name = request.config_name.removesuffix(".yaml") + ".yaml"
    for folder in request.config_dirs:
        if (folder / name).is_file():
            return str(folder / name)
    present = [path.name for folder in request.config_dirs for path in folder.glob("*.y*ml")]
    raise RlrefError(f"{request.config_dirs[0]} has no {name}.{did_you_mean(name, present)}")


def _check_folders(folders: list[Path]) -> None:
    for folder in folders:
        if not folder.is_dir():
            raise RlrefError(f"--config-dir {folder} is not a folder.")
        for group in GROUPS:
            for name in set(options(group, [folder])) & set(options(group, [CONF])):
                raise RlrefError(
                    f"{folder / group / name}.yaml has the name of a built-in file, so Hydra would "
                    f"ignore it. Rename it, say to my_{name}.yaml."
                )


def _translate(word: str, request: Request) -> str:
    prefix, key, equals, value = re.fullmatch(r"([+~]*)([^=]*)(=?)(.*)", word, re.S).groups()  # type: ignore[union-attr]
    if prefix == "~" or not equals or not key:
        hint = (
            f"Set it to null: {key}=null." if prefix == "~" else "Write key=value, with no spaces."
        )
        raise RlrefError(f"'{word}' is not a setting. {hint}")
    key = _SYNONYMS.get(key, key)
    is_literal = value[:1] in ("'", '"') or re.match(r"(choice|glob|range|sort|shuffle)\(", value)
    values = value.split(",") if request.multirun else [value]
    if key in GROUPS and not is_literal:
        if "," in value and not request.multirun:
            raise RlrefError(f"{word} lists several values. To sweep over them, add -m.")
        return f"{key}={','.join(_option(key, name.strip(), request) for name in values)}"
    if key in _TEXT_KEYS and not is_literal and value != "null":
        # Hydra's grammar has no ~, brackets or letters beyond ASCII outside quotes.
        value = ",".join("'" + re.sub(r"(\\*)('|$)", _escape, item) + "'" for item in values)
    is_group = any((folder / key).is_dir() for folder in request.config_dirs)
    if key in GROUPS or key.startswith("hydra") or (is_group and (prefix or key not in all_keys())):
        return f"{prefix}{key}={value}"
    if key not in all_keys() and not key.startswith(tuple(f"{name}." for name in OPEN_KEYS)):
        raise unknown_key(key, all_keys())
    return f"++{key}={value}"


def _escape(match: re.Match[str]) -> str:
    return match[1] * 2 + ("\\'" if match[2] else "")


def _option(group: str, name: str, request: Request) -> str:
    def letters(text: str) -> str:
        return re.sub(r"[^a-z0-9]", "", text.lower())

    known = options(group, [CONF, *request.config_dirs])
    name = name.removesuffix(".yaml")
    matches = [option for option in known if letters(option) == letters(name)]
    if matches:
        return name if name in matches else matches[0]
    hint = did_you_mean(name, known) or f" The choices are {', '.join(known)}."
    if group != "env":
        raise RlrefError(f"There is no {group}={name}.{hint}")
    if re.search(r"[:/.]|-v\d+$", name):
        content = {"id": name}
    else:
        from rlref.envs.lookup import atari_game

        try:
            content = {"game": atari_game(name)}
        except RlrefError as error:
            if "Did you mean" in str(error) and "Did you mean" not in hint:
                hint = f" {error}"
            raise RlrefError(f"There is no env={name}.{hint} A Gymnasium id works too.") from None
    option = re.sub(r"[^A-Za-z0-9-]", "_", name)
    request.env_options[option] = content
    return option
