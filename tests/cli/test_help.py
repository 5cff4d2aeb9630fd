"""What a newcomer reads: help, the manual's commands, the settings and completion."""

import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import click
import pytest

import terratrain
from helpers import ROOT, new_run, trained
from manual import arguments_of, shown_commands
from terratrain.cli.main import cli
from terratrain.config.compose import compose
from terratrain.config.overrides import split
from terratrain.config.reference import page
from terratrain.plugins import load_plugin

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE_PLUGINS = ("regression", "burgers")  # tests of their own install and run these


def check(arguments):
    """Parse a command as it would be, and compose its settings."""
    name, *rest = arguments
    with suppress(click.exceptions.Exit):
        given = cli.commands[name].make_context(name, list(rest)).params
        texts = split(given.get("overrides", ()))
        # Files that only the reader has.
        texts = {k: v for k, v in texts.items() if not v.endswith((".yaml", ".json", "_ID"))}
        texts.pop("init_from", None)
        if name in ("train", "prepare") and given["task"] not in EXAMPLE_PLUGINS:
            compose(given["task"], texts)
        elif name == "sweep":
            load_plugin("sweep", given["sweep"]).from_overrides(given["sweep"], texts)
        elif "--" in rest:
            check(rest[rest.index("--") + 1 :])


@pytest.mark.parametrize("name", cli.commands)
def test_each_commands_help_has_an_example_that_parses(name, run_cli):
    assert f"\n  {name} " in run_cli("--help")[1]
    (example,) = re.findall(rf"Example: terratrain ({name}.*)", cli.commands[name].help)
    assert example in run_cli(name, "--help")[1]
    check(arguments_of(example))


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_the_commands_in_the_manual_parse_and_compose(path):
    for arguments in shown_commands(path.read_text()):
        check(arguments)


@pytest.mark.parametrize("line", ["train dunes model.kin=gan", "sweep search", "export A --out B"])
def test_that_check_can_fail(line):
    with pytest.raises((terratrain.UserError, click.UsageError)):
        check(shown_commands(f"```\nterratrain {line}\n```")[0])


@pytest.mark.parametrize(
    ("typed", "fix"),
    [
        ("cube.nc", "Write data.source=cube.nc"),
        ("mine.yaml", "Write config=mine.yaml"),
        ("--steps", "write KEY=VALUE"),
    ],
)
def test_a_setting_in_the_wrong_form_is_told_the_right_one(typed, fix, run_cli):
    Path(typed).touch()
    code, _, error = run_cli("train", "line", typed)
    assert code == 2 and fix in error


def test_a_task_and_a_sweep_are_told_apart(run_cli):
    assert "terratrain sweep search" in run_cli("train", "search")[2]
    assert "task=line" in run_cli("sweep", "line")[2]


def test_a_model_says_what_its_task_does_not_do(run_cli, cube, monkeypatch):
    run_id = trained("line", "trainer.steps=1").run_id
    monkeypatch.setattr("example_tasks.Line.predict", lambda self, dataset, horizon: dataset)
    assert "Add an `evaluate` method" in run_cli("evaluate", run_id, cube)[2]
    assert "needs an input" in run_cli("predict", run_id, "-o", "out.nc")[2]
    code, _, said = run_cli("predict", run_id, cube, "-o", "out.nc", "--plot", "out.png")
    assert code == 0 and "out.png was not written" in said


def test_the_settings_page_is_current_and_explains_everything():
    text = page()
    assert not re.findall(r"(?m)^\| `(\S+)` \| `.*` \| +(?:\(.*\) )?\|$", text), "need a comment"
    fix = "Run: python -m terratrain.config.reference > docs/settings.md"
    assert text == (ROOT / "docs/settings.md").read_text(), fix


def test_settings_are_listed_for_any_plugin(run_cli):
    own = {setting.key: setting for setting in terratrain.tasks("line")["settings"]}
    assert (own["model.pause"].default, own["model.pause"].meaning) == ("0", "seconds a step")
    assert "trainer.lr" not in own and "sweep.budgets" in run_cli("tasks", "gpt_scaling")[1]
    assert "Did you mean 'dunes'" in run_cli("tasks", "dune")[2]


def test_tab_completes_in_bash(run_cli):
    run_id = new_run("line").run_id
    typed = {
        "comp": "compare completion",
        "train veg": "vegetation",
        "sweep gpt": "gpt_scaling",
        f"compare abc {run_id[:3]}": run_id,
        "train dunes seed = 1 model.hi": "model.history=",
        "train dunes data.source = da": "",
        "sweep search task = storms data.lab": "data.labels=",
    }
    script = run_cli("completion")[1] + "compopt() { :; }\n"
    for line in typed:
        words = f"COMP_WORDS=(terratrain {line}); COMP_CWORD={len(line.split())}; COMPREPLY=()"
        script += f'{words}; _terratrain terratrain; echo "${{COMPREPLY[*]}}"\n'
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    found = subprocess.check_output(["bash", "-c", script], text=True, env=os.environ | path)
    assert found.splitlines() == list(typed.values())


def test_a_notebook_gets_live_progress_and_plots(monkeypatch):
    shown = []
    shell = pytest.importorskip("IPython").InteractiveShell.instance()
    monkeypatch.setattr(shell.display_pub, "publish", lambda data, **rest: shown.append(data))
    monkeypatch.setattr("terratrain.console.console.is_jupyter", True)
    monkeypatch.setattr("terratrain.tracking.forwarder.has_mlflow", lambda: False)
    try:
        run = terratrain.train("line", ["model.pause=0.06"])
        assert "<img" in shell.display_formatter.format(run)[0]["text/html"]
    finally:
        shell.clear_instance()
    assert any("/12" in data.get("text/html", "") for data in shown)


def test_the_manuals_links_lead_somewhere_and_the_readme_names_every_page():
    for page_path in PAGES:
        assert page_path.name in PAGES[0].read_text() or page_path == PAGES[0]
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page_path.read_text()):
            target = page_path.parent / name if name else page_path
            assert target.exists(), (page_path.name, name)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
                anchors = [re.sub(r"[^\w -]", "", one).replace(" ", "-") for one in headings]
                assert anchor in anchors, (page_path.name, name, anchor)
