"""Markdown in which users' text stays text."""

import re
from collections.abc import Mapping

# Entities, since renderers disagree on what a backslash escapes.
_MARKUP = re.compile(r"[&<>\[\]*`\\|~$]|(?<![^\W_])_|_(?![^\W_])|^[#+=-]")


def text(value: object) -> str:
    """On one line."""
    return _MARKUP.sub(lambda found: f"&#{ord(found[0])};", " ".join(str(value).split()))


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= value < 1e12 else f"{value:.4g}"


def items(values: Mapping[str, object]) -> str:
    return "\n".join(f"- {text(name)}: {text(value)}" for name, value in values.items())


def paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))
