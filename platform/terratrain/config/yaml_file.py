"""Settings in a user's YAML file: `config=FILE.yaml`, or one section as `cluster=FILE.yaml`.

A file is read as the overrides that it spells out, so its values mean what they would mean on the
command line, and overrides beside it win.
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import yaml

from terratrain.config.overrides import split
from terratrain.errors import UserError

_SECTIONS = ("data", "model", "trainer", "cluster", "sweep")
_MOST_BYTES = 2**20
_MOST_VALUES = 100_000  # aliases can make a small file spell out many


def read_overrides(overrides: Iterable[str]) -> dict[str, str]:
    """Each override's text by its key, with files spelled out."""
    texts = split(overrides)
    whole = _read(texts.pop("config"), "") if "config" in texts else {}
    sections: dict[str, str] = {}
    for key in texts.keys() & _SECTIONS:  # a preset or a file replaces the whole file's section
        whole = {name: text for name, text in whole.items() if name.partition(".")[0] != key}
        if texts[key].lower().endswith((".yaml", ".yml")):
            sections |= _read(texts.pop(key), key)
    return whole | sections | texts


def _read(name: str, section: str) -> dict[str, str]:
    try:
        with Path(name).expanduser().open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
        if len(content) > _MOST_BYTES:
            raise UserError(f"{name} is over 1 MB, which is too large for settings.")
        # Nodes, not values: YAML would take 4:00:00 for a number, and `no` for false.
        root = yaml.compose(content, yaml.SafeLoader)
    except OSError as error:
        raise UserError(f"Cannot read the settings in {name}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(
            f"{name}, line {line}, is not YAML: {error.problem}. Write `key: value`, and indent "
            "with spaces."
        ) from None
    except RecursionError:
        raise UserError(f"{name} is nested too deeply to be settings.") from None
    except yaml.YAMLError:
        raise UserError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
    if root is None:
        return {}
    if not isinstance(root, yaml.MappingNode):
        raise UserError(f"{name} holds no settings. Write them as `key: value`, one on a line.")
    texts: dict[str, str] = {}
    for key, text in _Speller(name).settings(root, ""):
        key = key if not section or key.partition(".")[0] == section else f"{section}.{key}"
        if texts.setdefault(key, text) != text:
            raise UserError(f"{name} sets {key} twice, to {texts[key]} and {text}. Keep one.")
    return texts


class _Speller:
    def __init__(self, name: str) -> None:
        self.name, self.count = name, 0

    def settings(self, node: yaml.Node, key: str) -> Iterator[tuple[str, str]]:
        self._count(key.count("."))
        if not isinstance(node, yaml.MappingNode):
            yield key, self._text(node, 0)
            return
        for name, value in node.value:
            yield from self.settings(value, f"{key}.{name.value}".lstrip("."))

    def _text(self, node: yaml.Node, depth: int) -> str:
        self._count(depth)
        if isinstance(node, yaml.SequenceNode):
            return f"[{','.join(self._text(item, depth + 1) for item in node.value)}]"
        if isinstance(node, yaml.MappingNode):
            pairs = (f"{name.value}:{self._text(item, depth + 1)}" for name, item in node.value)
            return f"{{{','.join(pairs)}}}"
        if node.tag.endswith(":null"):
            return "null"
        is_plain = not depth or re.fullmatch(r"[\w.+-]+", node.value)
        return node.value if is_plain else "'" + node.value.replace("'", r"\'") + "'"

    def _count(self, depth: int) -> None:
        self.count += 1
        if self.count > _MOST_VALUES or depth > 20:
            raise UserError(f"{self.name} spells out too many values. Write it without aliases.")
