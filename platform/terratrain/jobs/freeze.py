"""A copy of terratrain and its plugins, which a job imports in place of the installed ones."""

import shutil
import sysconfig
from importlib.metadata import Distribution, distributions
from importlib.util import find_spec
from pathlib import Path

_IGNORED = shutil.ignore_patterns("__pycache__", ".*")


def freeze_code(folder: Path) -> None:
    folder.mkdir()
    by_name = {found.name: found for found in reversed(list(distributions()))}
    for distribution in by_name.values():
        points = [p for p in distribution.entry_points if p.group.startswith("terratrain.")]
        if points:
            _copy_description(distribution, folder)
        for name in {point.module.partition(".")[0] for point in points}:
            _copy_module(name, folder)
    for name in ("terratrain", "terratrain_conf"):
        _copy_module(name, folder)


def _copy_description(distribution: Distribution, folder: Path) -> None:
    """Python takes the entry points of the first copy on its path."""
    name = distribution.name.replace("-", "_")
    (described := folder / f"{name}-{distribution.version}.dist-info").mkdir()
    metadata = (
        f"Metadata-Version: 2.1\nName: {distribution.name}\nVersion: {distribution.version}\n"
    )
    (described / "METADATA").write_text(metadata, encoding="utf-8")
    points = distribution.read_text("entry_points.txt") or ""
    (described / "entry_points.txt").write_text(points, encoding="utf-8")


def _copy_module(name: str, folder: Path) -> None:
    """With the modules beside it, if it is a lone file in a project that is being worked on."""
    spec = find_spec(name)
    if spec is None:
        return  # a plugin whose folder is gone troubles only those who use it
    for package in spec.submodule_search_locations or ():
        shutil.copytree(package, folder / name, ignore=_IGNORED, dirs_exist_ok=True)
    if spec.origin and not spec.submodule_search_locations:
        file = Path(spec.origin)
        is_installed = file.is_relative_to(sysconfig.get_path("purelib"))
        for module in [file] if is_installed else file.parent.glob("*.py"):
            shutil.copyfile(module, folder / module.name)
