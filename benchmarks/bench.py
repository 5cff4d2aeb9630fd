"""Run rows of benchmarks/rows/ beside their peers, print the figures, and write them as JSON."""

import argparse
import json
import os
import platform
import re
from datetime import UTC, datetime
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import psutil
from cpuinfo import get_cpu_info
from rich.console import Console
from rich.table import Table

from common import temporary_home
from harness import play
from terratrain.environment import confine_caches

ROWS = sorted(path.stem for path in Path(__file__).with_name("rows").glob("[!_]*.py"))
LONG_ROWS = ("biomes", "commands", "dunes", "large_cube", "lorenz", "storms")  # hours, together
THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def hardware():
    import torch

    return {
        "cpu": get_cpu_info().get("brand_raw"),
        "cores": len(psutil.Process().cpu_affinity()),
        "threads": int(os.environ[THREAD_LIMITS[0]]),
        "memory_gb": round(psutil.virtual_memory().total / 2**30),
        "gpus": [torch.cuda.get_device_name(n) for n in range(torch.cuda.device_count())],
        "python": platform.python_version(),
        "versions": {name: version(name) for name in ("terratrain", "torch", "numpy", "xarray")},
    }


def with_range(spread):
    return "{median:.4g} ({least:.3g} to {most:.3g})".format(**spread)


def table(played):
    columns = "steady, CPU-s", "steady, wall s", "start-up, CPU-s", f"{played['unit']} a CPU-s"
    title = played["contest"] + (played["goal"] and f" (goal: {played['goal']})")
    lines = [
        f"{name}, {measure.replace('_', ' ')}: {ratio['times_faster']:.3g} x {ratio['peer']}"
        + ("" if ratio["counts"] else ", but at a worse loss")
        for name, ratios in played["ratios"].items()
        for measure, ratio in ratios.items()
    ]
    shown = Table("", *columns, "quality", title=title, caption="\n".join(lines))
    for name, figures in played["entrants"].items():
        shown.add_row(
            name,
            with_range(figures["steady_seconds"]["cpu"]),
            with_range(figures["steady_seconds"]["wall"]),
            f"{figures['start_up_seconds']['cpu']['median']:.3g}",
            f"{1 / figures['steady_seconds_a_unit']['cpu']['median']:,.6g}",
            ", ".join(f"{key} {one['median']:.4g}" for key, one in figures["quality"].items()),
        )
    return shown


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)}")
    parser.add_argument("--all", action="store_true", help=f"also {', '.join(LONG_ROWS)}")
    parser.add_argument("--only", default="", metavar="REGEX", help="of the contests' names")
    parser.add_argument("--without", metavar="TEXT", help="in the names of our entrants")
    parser.add_argument("--repeats", type=int, help="by default, what each contest asks for")
    parser.add_argument("--threads", type=int, default=1, help="of each process")
    parser.add_argument("--smoke", action="store_true", help="tiny inputs, once: no real figures")
    parser.add_argument("--json", type=Path, default=Path("bench.json"))
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"no row is called {', '.join(unknown)}. Choose from {', '.join(ROWS)}.")
    os.environ.update(dict.fromkeys(THREAD_LIMITS, str(options.threads)))

    console = Console(width=150)
    started = datetime.now(UTC).isoformat(timespec="seconds")
    report = {"format": 1, "started": started, "smoke": options.smoke, "hardware": hardware()}
    report["contests"] = []
    console.print(report["hardware"])
    for row in options.rows or [row for row in ROWS if options.all or row not in LONG_ROWS]:
        with temporary_home() as folder:
            for contest in import_module(f"rows.{row}").contests(folder, options.smoke):
                if not re.search(options.only, contest.name):
                    continue
                if options.without:
                    contest.ours = {
                        k: v for k, v in contest.ours.items() if options.without not in k
                    }
                played = play(contest, options.repeats or (1 if options.smoke else contest.repeats))
                console.print(table(played))
                report["contests"].append({"row": row, **played, "load": os.getloadavg()[0]})
                options.json.write_text(json.dumps(report, indent=1))


if __name__ == "__main__":
    with temporary_home():
        confine_caches()  # for all rows, so that only a first run compiles anything
        main()
