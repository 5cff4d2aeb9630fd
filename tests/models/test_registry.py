import json
import pickle
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

import terratrain
from helpers import trained
from terratrain import UserError
from terratrain.cli.main import cli
from terratrain.models.card import CARD, as_description
from terratrain.models.champion import MERIT_TAG, contest
from terratrain.tracking.run import Run
from terratrain.tracking.store import connect, tracking_uri


def champion(name="line"):
    return terratrain.load(f"models:/{name}@champion").run_id


def output_of(*arguments):
    return " ".join(CliRunner().invoke(cli, arguments, catch_exceptions=False).stdout.split())


def test_the_champion_gives_way_to_a_better_model_and_comes_back():
    poor, fair, good = (trained("line", f"trainer.steps={steps}") for steps in (1, 8, 40))
    assert poor.metrics["val_loss"] > fair.metrics["val_loss"] > good.metrics["val_loss"]
    other_data = trained("line", "trainer.steps=40", "data.pieces=4")
    assert terratrain.register(fair.run_id, "line")["promoted"]
    with pytest.raises(UserError, match="no earlier version"):
        terratrain.rollback("line")

    worse = terratrain.register(poor.run_id, "line")
    assert (worse["promoted"], worse["model_uri"]) == (False, "models:/line/2")
    assert "worse than" in worse["reason"] and champion() == fair.run_id
    assert terratrain.load(worse["model_uri"]).run_id == poor.run_id
    assert terratrain.register(poor.run_id, "line", "challenger")["promoted"]
    said = output_of("register", other_data.run_id, "--name", "line")
    assert "version 3" in said and "its split differ" in said and "--force" in said
    assert champion() == fair.run_id

    assert "better than" in terratrain.register(good.run_id, "line")["reason"]
    assert terratrain.register(good.run_id, "line")["version"] == "4"
    assert terratrain.register(other_data.run_id, "line", force=True)["version"] == "3"
    assert terratrain.register(poor.run_id, "line", force=True)["promoted"]
    connect().delete_model_version("line", "3")
    assert "Version 4 of line is now" in output_of("rollback", "line")
    assert champion() == good.run_id
    assert terratrain.rollback("line")["run_id"] == champion() == fair.run_id
    with pytest.raises(UserError, match="no earlier version"):
        terratrain.rollback("line")
    with pytest.raises(UserError, match="Did you mean 'line'"):
        terratrain.rollback("lime")


@pytest.mark.parametrize(
    ("changes", "wins", "reason"),
    [
        ({}, True, "equal to"),
        ({"value": 0.6}, True, "better than"),
        ({"value": 0.4}, False, "worse than"),
        ({"value": 0.9, "conditions": {"k": 5}}, False, "k is 5, and not 4"),
        ({"value": 0.9, "metric": "f1"}, False, "the metric is f1, and not skill"),
        ({"value": 0.9, "task": "b"}, False, "a model of b"),
        (None, False, "It has no validation score"),
    ],
)
def test_a_contest_where_higher_is_better(changes, wins, reason):
    held = {"metric": "skill", "mode": "max", "conditions": {"k": 4}, "value": 0.5}
    held |= {"task": "a", "fingerprint": "f"}
    ours = {} if changes is None else {MERIT_TAG: json.dumps(held | changes)}
    theirs = SimpleNamespace(version=1, tags={MERIT_TAG: json.dumps(held)})
    verdict = contest(SimpleNamespace(version=2, tags=ours), theirs)
    assert verdict[0] == wins and reason in verdict[1]


def test_an_unfinished_sweep_gives_its_best_finished_trial():
    trials = [trained("line", f"trainer.steps={steps}") for steps in (1, 8, 40)]
    trials[2].log("status", status="KILLED")
    config = trials[0].spec["config"] | {"sweep": {"metric": "val_loss", "mode": "min"}}
    sweep = Run.create(trials[0].spec | {"sweep": "search", "config": config, "trial_count": 4})
    for run_id in [*(trial.run_id for trial in trials), "abcdef0123"]:
        sweep.log("trial", run_id=run_id)
    assert terratrain.load(sweep.run_id).run_id == trials[1].run_id


def test_another_home_registers_and_loads_with_a_card_and_no_pickle(tmp_path, monkeypatch):
    hostile = 'it\'s "x" $(id) <img src=x>\n# [a](b) | `c`'
    run, name = trained("line", f"name={hostile}", f"experiment={hostile}"), 'o\'hara "<b>" $(id)'
    terratrain.sync()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri())
    monkeypatch.setenv("TERRATRAIN_HOME", str(tmp_path / "another"))
    for wrong in ("abcdef0123", "' OR '1' = '1"):
        with pytest.raises(UserError, match="No run or sweep has the id"):
            terratrain.register(wrong, name)
    uri = terratrain.register(run.run_id[:8], name)["model_uri"]

    version = connect().get_model_version_by_alias(name, "champion")
    assert connect().get_run(version.run_id).info.run_name == hostile
    assert version.tags["data_fingerprint"] == run.spec["fingerprint"]
    card = version.description
    assert run.run_id in card and f"val_loss is **{run.metrics['val_loss']:.4g}**" in card
    assert 'it\'s "x"' in card and not any(s in card for s in ("<img", "[a]", "`c`", "\n# ["))

    import mlflow

    with unpickled() as names:
        model = terratrain.load(uri)
        served = mlflow.pyfunc.load_model(uri)
    assert names == [] and (model.folder / CARD).read_text() == card
    assert "netcdf" in served.metadata.signature.inputs.input_names()
    with unpickled() as names:
        pickle.loads(pickle.dumps(Path()))
    assert names


@contextmanager
def unpickled():
    """The classes that any unpickler looks up in the block."""
    names, listening = [], [True]
    sys.addaudithook(lambda e, what: e == "pickle.find_class" and listening and names.append(what))
    yield names
    listening.clear()


def test_a_long_card_is_cut_between_sections():
    description = as_description("# Model\n\n## Lineage\nhere\n\n## Settings\n" + "x" * 6000)
    assert "here" in description and "Settings" not in description and CARD in description
