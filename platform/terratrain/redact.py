"""Take credentials out of text that leaves the machine: diffs, journals and settings."""

import os
import re
from typing import Any

from terratrain.files import without_credentials

REDACTED = "REDACTED"
_SHORTEST = 8  # a shorter value is more likely a word than a secret
_SECRET_NAME = r"(?:password|passwd|secret|token(?![a-z])|(?:api|access|account|private)[_-]?key)"
_NAMED = rf"""{_SECRET_NAME}[\w.-]{{0,40}}["']?\]?[ \t]*"""
_PATTERNS = (
    rf"""(?i)({_NAMED}(?::[ \t]*str[ \t]*)?[:=,][ \t]*["'])[^"'\s]{{{_SHORTEST},}}(?=["'])""",
    # Unquoted, as in YAML or a shell. Code has spaces around its `=`, or brackets after it.
    rf"""(?im)({_NAMED}(?::[ \t]+|(?<! )=))[\w/+=~@!%^&*-]{{{_SHORTEST},}}(?=\s*$|\s+[#\\-])""",
    r"(?i)(\bbearer )[\w./+=~-]{16,}",
    r"()\b(?:(?:AKIA|ASIA)[A-Z0-9]{16}|(?:gh[opsu]_|github_pat_|glpat-|hf_|sk-)[\w-]{30,})",
)
_PRIVATE_KEY = r"(?s)(?<=PRIVATE KEY-----)(?:(?!-----BEGIN).)*?(?=-----END)"


def _is_secret(name: str, value: str) -> bool:
    return len(value) >= _SHORTEST and bool(re.search(_SECRET_NAME, name, re.IGNORECASE))


def redacted(text: str) -> str:
    """Without logins in URLs, this environment's secrets, and values that are named as secrets."""
    for name, value in os.environ.items():
        if _is_secret(name, value):
            text = text.replace(value, REDACTED)
    for pattern in _PATTERNS:
        text = re.sub(pattern, rf"\1{REDACTED}", text)
    # Line by line, so that a diff still applies.
    text = re.sub(_PRIVATE_KEY, lambda key: re.sub(r"\w[\w+/=]*", REDACTED, key[0]), text)
    return without_credentials(text)


def redacted_json(content: Any, key: str = "") -> Any:
    if isinstance(content, dict):
        return {name: redacted_json(inner, name) for name, inner in content.items()}
    if isinstance(content, list):
        return [redacted_json(inner, key) for inner in content]
    if isinstance(content, str):
        return REDACTED if _is_secret(key, content) else redacted(content)
    return content
