"""`make gpu-check`: the GPU tests, throughput and profiles. It runs from the checkout,
uninstalled, so a node with no network needs only the training libraries: no Ray and no MLflow."""

import os
import subprocess
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parents[1]


def why_not() -> str | None:
    if find_spec("torch") is None:
        return f"{sys.executable} has no torch"
    import torch

    return None if torch.cuda.is_available() else f"torch {torch.__version__} sees no CUDA device"


def checkout_as_path(folder: Path) -> str:
    """A PYTHONPATH with the source roots, and the entry points that an install would write."""
    pyproject = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project, info = pyproject["project"], folder / "terratrain-0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: terratrain\nVersion: {project['version']}\n")
    sections = [
        f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in points.items())
        for group, points in project["entry-points"].items()
    ]
    (info / "entry_points.txt").write_text("".join(sections))
    packages = pyproject["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    roots = [folder, *((ROOT / package).parent for package in packages), os.getenv("PYTHONPATH")]
    return os.pathsep.join(map(str, filter(None, roots)))


if __name__ == "__main__":
    if reason := why_not():
        print(f"No GPU here: {reason}. No GPU test ran, and nothing was measured.")
        sys.exit(0)
    with TemporaryDirectory() as folder:
        environment = os.environ | {"PYTHONPATH": checkout_as_path(Path(folder))}
        for step in (
            ["-m", "pytest", "-q", "tests/gpu"],
            ["benchmarks/bench.py", "gpu", *sys.argv[1:]],
            ["benchmarks/gpu_profile.py"],
        ):
            if code := subprocess.call([sys.executable, *step], cwd=ROOT, env=environment):
                sys.exit(code)
