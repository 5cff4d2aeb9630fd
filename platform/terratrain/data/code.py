"""The source code behind cached records, so that whoever edits it does not train on old ones."""

import ast
import sys
from collections.abc import Iterable
from functools import cache
from importlib.util import decode_source
from pathlib import Path

_PLATFORM = Path(__file__).parents[1]


def code_of(modules: Iterable[str]) -> list[str]:
    """These loaded modules, and all that they import, at any depth, from their own package or
    our readers. The package of a lone file is its folder. No module is run for this."""
    texts: dict[Path, str] = {}

    def follow(file: Path, root: Path, prefix: str) -> None:
        if file in texts or not file.is_file():
            return
        texts[file] = decode_source(file.read_bytes())
        for level, name in _imports(texts[file]):
            if level:
                base = file.parents[level - 1]
            elif name.startswith("terratrain.data."):
                base = _PLATFORM.parent
            elif name.startswith(prefix):
                base = root
            else:
                continue
            stem = base.joinpath(*name.split("."))
            for found in (stem.with_suffix(".py"), stem / "__init__.py"):
                follow(found, root, prefix)

    for module in map(sys.modules.__getitem__, set(modules)):
        if name := getattr(module, "__file__", None):
            parts = (module.__package__ or "").split(".")
            root = Path(name).parents[len(parts) if parts[0] else 0]
            follow(Path(name), root, parts[0] and f"{parts[0]}.")
    return sorted(texts.values())


@cache
def _imports(text: str) -> list[tuple[int, str]]:
    """Each dotted name that may be a module, with the number of dots before it."""
    names: list[tuple[int, str]] = []
    statements: list[ast.AST] = [ast.parse(text)]
    for node in statements:
        if isinstance(node, ast.Import):
            names += [(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parent = [node.module] if node.module else []
            names += [(node.level, ".".join([*parent, alias.name])) for alias in node.names]
            names += [(node.level, name) for name in parent]
        statements += [n for n in ast.iter_child_nodes(node) if not isinstance(n, ast.expr)]
    return names
