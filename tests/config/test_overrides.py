import re

import pytest
from hydra import compose as hydra_compose
from hydra import initialize_config_module

from terratrain import UserError
from terratrain.config.compose import compose, restore
from terratrain.config.overrides import dump, split


def settings(*overrides):
    return compose("vegetation", split(overrides))


@pytest.mark.parametrize(
    "text", ["007", "1e3", "true", "a b (2), [c]=d", "${oc.env:HOME}", "año\n$(x)"]
)
def test_text_stays_text(text):
    found = restore(dump(settings(f"name={text}", f"+tags.note={text}", f"data.source=/{text}")))
    assert (found.name, found.tags["note"], found.data.source) == (text, text, f"/{text}")


def test_hydras_grammar_and_presets(tmp_path):
    found = settings(
        "model.layers=3",
        "model=3m",
        "trainer=large",
        "cluster=local",
        "data.period=[2000,2020-06-01]",
        "data.variables=[a,'b c']",
        "tags={team:eco,year:2020}",
        "++trainer.lr=1e-3",
        "name='quoted'",
        "data.source=cube.nc",
    )
    assert (found.model.layers, found.model.width, found.trainer.zero) == (3, 256, 3)
    assert (found.data.period, found.data.variables) == ((2000, "2020-06-01"), ["a", "b c"])
    assert (found.tags, found.trainer.lr, found.name) == (
        {"team": "eco", "year": "2020"},
        1e-3,
        "quoted",
    )
    assert found.data.source == str(tmp_path / "cube.nc")


def test_it_works_inside_a_users_hydra_application():
    with initialize_config_module("terratrain_conf", version_base="1.3"):
        assert settings("model=26m").model.layers == 8
        assert hydra_compose(overrides=["+trainer=large"]).trainer.zero == 3


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trainer.stpes=3", "Did you mean 'trainer.steps'"),
        ("steps=3", "Did you mean 'trainer.steps'"),
        ("+model.widht=3", "Did you mean 'model.width'"),
        ("trainer={setps:3}", "Did you mean 'trainer.steps'"),
        ("model=527", "Did you mean '527k'"),
        ("trainer.steps=0", "trainer.steps cannot be 0. It should be greater than 0"),
        ("trainer.steps=many", "trainer.steps cannot be 'many'"),
        ("trainer.steps=1,2", "Write a list as [a,b]"),
        ("trainer.lr=nan", "trainer.lr cannot be nan"),
        ("trainer.zero=4", "trainer.zero cannot be 4"),
        ("trainer.precision=half", "'auto', 'fp32', 'bf16' or 'fp16'"),
        ("data.period=2020", "written as [a,b]"),
        ("data.period=[2020]", "written as [a,b]"),
        ("tags.notes(v2)=x", "tags cannot be 'notes(v2)'"),
        ("cube.nc", "Write key=value"),
    ],
)
def test_mistakes_name_their_fix(override, message):
    with pytest.raises(UserError, match=re.escape(message)):
        settings(override)
