"""From `key=value` text to a checked dataclass."""

import dataclasses
import json
import re
import typing
from collections.abc import Iterable, Mapping
from functools import cache, reduce
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from terratrain.errors import UserError, unknown
from terratrain.files import without_credentials

Config = dict[str, Any]


def split(overrides: Iterable[str]) -> dict[str, str]:
    """Each override's text by its key. Hydra's `+` is allowed and never needed."""
    if isinstance(overrides, str):
        raise UserError(f"Give the settings as a list, such as [{overrides!r}].")
    texts = {}
    for override in overrides:
        key, equals, text = override.lstrip("+").partition("=")
        if not equals:
            raise UserError(f"{override!r} is not a setting. Write key=value, without spaces.")
        texts[key] = text
    return texts


def check_keys(schema: type, names: Iterable[str]) -> None:
    for key in names:
        _type_of(schema, key)


def parse(schema: type, texts: Mapping[str, str]) -> Config:
    """A nested config from overrides, whose keys must be the schema's."""
    return merge(
        *(nest(key, _value(key, text, _type_of(schema, key))) for key, text in texts.items())
    )


def _value(key: str, text: str, kind: Any) -> Any:
    # Text stays as typed: a path may hold brackets, and 007 may be a name.
    if _is_text(kind) and text != "null" and not (text[1:] and text[0] == text[-1] in "'\""):
        return text
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException

    try:
        override = OverridesParser.create().parse_override(f"value={text}")
    except HydraException:
        override = None
    if override is None or override.is_sweep_override():
        if plain := re.fullmatch(r"\[([^\[\]{}'\"]+)\]", text):  # of such as --qos=long
            return [item.strip() for item in plain[1].split(",")]
        if text.startswith(("[", "{")) or "," in text:
            raise UserError(f"Cannot read {key}={text}. Write a list as [a,b], a table as {{a:1}}.")
        return text
    return override.value()


def text_of(value: Any) -> str:
    """As an override would give it."""
    return (
        value
        if isinstance(value, str)
        else json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    )


def parse_options(overrides: Iterable[str]) -> Config:
    """For a function's arguments, which have no schema: lists are read, and all else stays text."""
    return {
        k: _value(k, v, list if v.startswith("[") else str) for k, v in split(overrides).items()
    }


def _is_text(kind: Any) -> bool:
    return kind in (str, str | None)


@cache
def keys(schema: type) -> dict[str, Any]:
    """The type of every setting and section, by dotted key."""
    found = {}
    hints = typing.get_type_hints(schema)
    for name in (field.name for field in dataclasses.fields(schema)):
        found[name] = kind = hints[name]
        if isinstance(kind, type) and dataclasses.is_dataclass(kind):
            found |= {f"{name}.{key}": inner for key, inner in keys(kind).items()}
    return found


def _type_of(schema: type, key: str) -> Any:
    known = keys(schema)
    if key in known:
        return known[key]
    for name, kind in known.items():
        if key.startswith(f"{name}.") and typing.get_origin(kind) is dict:
            return typing.get_args(kind)[1]
    same_ending = [name for name in known if name.endswith(f".{key.rpartition('.')[2]}")]
    if same_ending:
        raise UserError(f"Unknown key {key!r}. Did you mean {same_ending[0]!r}?")
    raise unknown("key", key, known)


@cache
def _adapter(schema: Any) -> TypeAdapter:
    # Wrapped in a list because pydantic takes a config for containers only.
    config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)
    return TypeAdapter(list[schema], config=config)


def validate(schema: Any, config: Config) -> Any:
    check_keys(schema, flatten(config))
    try:
        return _adapter(schema).validate_python([config])[0]
    except ValidationError as error:
        problem = error.errors()[0]
        path = [str(part) for part in problem["loc"][1:]]
        while ".".join(path) not in keys(schema):
            path.pop()
        reason = problem["msg"].replace("Input should", "It should")
        if problem["type"] in ("list_type", "tuple_type", "missing", "too_long"):
            reason += ", written as [a,b]"
        raise UserError(f"{'.'.join(path)} cannot be {problem['input']!r}. {reason}.") from None


def from_overrides(schema: Any, overrides: Iterable[str]) -> Any:
    """A checked dataclass that has no presets."""
    return validate(schema, parse(schema, split(overrides)))


def dump(value: Any, redact: bool = True) -> Any:
    """Settings as they are stored and logged: plain JSON values, and no credentials."""
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {key: dump(inner, redact) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [dump(inner, redact) for inner in value]
    return without_credentials(value) if redact and isinstance(value, str) else value


def nest(key: str, value: Any) -> Config:
    return reduce(lambda inner, name: {name: inner}, reversed(key.split(".")), value)


def merge(*configs: Mapping[str, Any]) -> Config:
    """Later configs win, key by key."""
    merged: Config = {}
    for config in configs:
        for key, value in config.items():
            both_nested = isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = merge(merged[key], value) if both_nested else value
    return merged


def flatten(config: Mapping[str, Any], prefix: str = "") -> Config:
    flat: Config = {}
    for key, value in config.items():
        is_section = isinstance(value, dict)
        flat |= flatten(value, f"{prefix}{key}.") if is_section else {f"{prefix}{key}": value}
    return flat
