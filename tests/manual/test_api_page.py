"""docs/api.md must give the public names as the code has them. Run this to rewrite it."""

import dataclasses
import inspect
import re
from functools import cached_property

import rlref
from rlref.settings.keys import Section
from tests.support import ROOT

PAGE = ROOT / "docs/api.md"
MARK = "<!-- The rest is written by `python -m tests.manual.test_api_page`, from the code. -->\n"
EVERYDAY = ["train", "evaluate", "load_policy", "Policy", "TrainResult", "Progress"]
EVERYDAY += ["RlrefError", "Interrupted"]
MADE_BY_RLREF = {"Policy", "Progress", "Runtime", "Rollout", "Interrupted"}
INTERNAL = {"Policy.respond", "TrainResult.with_origin", "PQN.update", "SAC.track"}
SHORTER = {
    r"ForwardRef\('(.*?)'\)": r"\1",
    r"(?:(?<=: )|(?<=> ))'(.*?)'": r"\1",
    r"<class '(.*?)'>": r"\1",
    r"(?<![\w'.])(?:[a-z_]\w*\.)+(?=[A-Za-z])": "",  # the modules of types may move
    r"Callable\[\.\.\., Union\[Env\[Any, Any\], VectorEnv\]\]": "Callable[..., Env | VectorEnv]",
}


def signature(name, function, width=None):
    whole = inspect.signature(function)
    parts = [str(each) for each in whole.parameters.values() if each.name != "self"]
    for each in whole.parameters.values():
        if each.kind is each.KEYWORD_ONLY and not any(re.match(r"\*(\w|$)", x) for x in parts):
            parts.insert(parts.index(str(each)), "*")
    returns = whole.return_annotation
    end = ")" if returns in (None, whole.empty) else str(whole.replace(parameters=[]))[1:]
    for pattern, shorter in SHORTER.items():
        *parts, end = (re.sub(pattern, shorter, part) for part in (*parts, end))
    line = f"{name}({', '.join(parts)}{end}"
    if width and len(line) > width:
        return f"{name}(\n" + "".join(f"    {part},\n" for part in parts) + end
    return line


def own_doc(thing):
    text = inspect.cleandoc(thing.__doc__ or "")
    return "" if text.startswith(f"{getattr(thing, '__name__', '')}(") else text  # a record's own


def members(kind):
    """Those with a docstring: the others are internal, or are described on a base class."""
    for name, member in vars(kind).items():
        is_property = isinstance(member, property | cached_property)
        is_public = name[0] != "_" and f"{kind.__name__}.{name}" not in INTERNAL
        if is_public and (is_property or inspect.isfunction(member)) and own_doc(member):
            summary = " ".join(own_doc(member).partition("\n\n")[0].split())
            yield f"- `{name if is_property else signature(name, member)}`: {summary}"


def entry(name):
    thing, heading = getattr(rlref, name), f"### `rlref.{name}`"
    if inspect.isfunction(thing):
        doc = re.sub(r"(?m)^([a-z_, ]+): ", r"- `\1`: ", own_doc(thing))
        return [heading, f"```python\n{signature(name, thing, 80)}\n```", doc]
    if issubclass(thing, Section | rlref.Settings):
        return [heading, own_doc(thing), "Its fields are [config keys](configuration.md#keys)."]
    is_record = dataclasses.is_dataclass(thing) or issubclass(thing, tuple)
    blocks = [heading]
    if name not in MADE_BY_RLREF and (is_record or "__init__" in vars(thing)):
        blocks.append(
            f"```python\n{signature(name, thing if is_record else thing.__init__, 80)}\n```"
        )
    bases = [x.__name__ for x in thing.__bases__ if getattr(rlref, x.__name__, None) is x]
    blocks += [f"It extends `rlref.{base}`." for base in bases]
    return [*blocks, own_doc(thing), "\n".join(members(thing))]


def entries():
    others = [name for name in rlref.__all__ if name not in EVERYDAY]
    groups = {"## Training and using a policy": EVERYDAY, "## Changing or writing an agent": others}
    blocks = []
    for heading, names in groups.items():
        blocks += [heading, *(block for name in names for block in entry(name) if block)]
    return "\n" + "\n\n".join(blocks) + "\n"


def test_the_page_is_up_to_date():
    listed = PAGE.read_text(encoding="utf-8").partition(MARK)[2]
    assert listed == entries(), "Run: python -m tests.manual.test_api_page"


if __name__ == "__main__":
    prose = PAGE.read_text(encoding="utf-8").partition(MARK)[0]
    PAGE.write_text(prose + MARK + entries(), encoding="utf-8")
