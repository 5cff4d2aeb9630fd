from pathlib import Path

import pytest
import yaml

import terratrain
from terratrain import UserError
from terratrain.config.compose import compose
from terratrain.config.overrides import dump, split
from terratrain.config.yaml_file import read_overrides

TEXT = """\
# Météo
name: no
tags: {station: 007}
data: {period: [2001-03-01, 2010], variables: [ndvi, "air, at 2 m"], target: ~}
trainer:
  lr: 1e-3
  recompute: yes
cluster.time: 12:00:00
"""
TYPED = ["name=no", "tags.station=007", "data.period=[2001-03-01,2010]", "trainer.lr=0.001"]
TYPED += ["data.variables=[ndvi,'air, at 2 m']", "trainer.recompute=true", "cluster.time=12:00:00"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_means_what_its_overrides_would(encoding, newline):
    Path("mine.yaml").write_text(TEXT, encoding, newline=newline)
    assert compose("line", read_overrides(["config=mine.yaml"])) == compose("line", split(TYPED))


def test_a_logged_config_gives_the_same_settings_and_overrides_win():
    settings = compose("vegetation", split(TYPED))
    Path("config.yaml").write_text(yaml.safe_dump(dump(settings)))
    assert compose("vegetation", read_overrides(["config=config.yaml"])) == settings
    Path("a.yml").write_text("trainer: {lr: 0.5, steps: 7}")
    Path("b.yml").write_text("lr: 0.5\nsteps: 7")
    for name in ("a.yml", "b.yml"):
        trainer = compose("line", read_overrides(["trainer.lr=0.1", f"trainer={name}"])).trainer
        assert (trainer.lr, trainer.steps) == (0.1, 7)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("trainer:\n\tlr: 1", "line 2.*indent"),
        ("seed: 1\nseed: 2", "seed twice"),
        ("seed=1", "key: value"),
        ("trainer: {lrr: 1}", "Did you mean 'trainer.lr'"),
        ("a: &a [*a]", "too many values"),
    ],
)
def test_a_mistake_is_named(text, reason):
    Path("mine.yaml").write_text(text)
    with pytest.raises(UserError, match=reason):
        compose("line", read_overrides(["config=mine.yaml"]))


def test_a_typed_preset_replaces_a_files_section_and_a_queue_must_be_named():
    Path("all.yaml").write_text("seed: 3\ncluster: {kind: slurm, gpus: 4}")
    settings = compose("line", read_overrides(["config=all.yaml", "cluster=local"]))
    assert (settings.seed, settings.cluster.kind, settings.cluster.gpus) == (3, "local", None)
    Path("site.yaml").write_text("partition: gpu")
    with pytest.raises(UserError, match="kind=slurm"):
        terratrain.train("line", ["cluster=site.yaml"])
