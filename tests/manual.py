"""The commands that the manual shows."""

import re
import shlex

STAND_INS = {"TASK": "vegetation", "NAME": "search", "SHELL": "bash"}


def shown_commands(text):
    """The arguments of each command in a block of code, and of each whole one in the prose."""
    blocks = "".join(re.findall(r"(?ms)^```\w*\n(.*?)^```", text)).replace("\\\n", " ")
    lines = re.findall(r"(?m)^terratrain (.*)", blocks)
    lines += [line for line in re.findall(r"`terratrain ([^`]*)`", text) if "=" in line]
    return [arguments_of(line) for line in lines]


def arguments_of(line):
    line = re.sub(r" \[[^]]*]| \.\.\.| [>|] .*", "", line)  # what is optional, and redirections
    line = re.sub(r"\b[A-Z]+\b", lambda word: STAND_INS.get(word[0], word[0]), line)
    return shlex.split(line, comments=True)
