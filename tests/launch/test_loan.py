"""A folder stands in for S3 here. tests/cluster has the real one."""

import random

from helpers import carry_on, new_run, same_weights, series, trained
from terratrain.launch.chain import Link, Work
from terratrain.launch.loan import borrowed, lent
from terratrain.launch.mirror import Mirror
from terratrain.launch.sizing import Placement
from terratrain.tracking.run import Run

SETTINGS = ["trainer.steps=20", "trainer.checkpoint_every=1"]


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_a_pull_gives_the_last_whole_push_wherever_the_pusher_died(tmp_path, monkeypatch):
    draw, (ours, theirs) = random.Random(0), (tmp_path / "ours", tmp_path / "theirs")
    (ours / "inner").mkdir(parents=True)
    pusher, puller = (Mirror(str(tmp_path / "storage"), folder) for folder in (ours, theirs))
    put, pushed, deaths = pusher.files.put_file, {}, 0

    def put_or_die(*paths):
        if draw.random() < 0.15:
            raise ConnectionError
        put(*paths)

    monkeypatch.setattr(pusher.files, "put_file", put_or_die)
    for step in range(60):
        with (ours / "journal.jsonl").open("a") as journal:
            journal.write(f"{step}\n")
        (ours / "inner" / str(step)).write_bytes(draw.randbytes(9))
        (ours / "inner" / str(step - 3)).unlink(missing_ok=True)
        try:
            pusher.push()
            pushed = contents(ours)
        except ConnectionError:
            deaths += 1
        if pushed:
            puller.pull()
            assert contents(theirs) == pushed
    assert deaths > 5


def test_a_run_lent_twice_comes_home_whole(tmp_path, monkeypatch, home):
    run = new_run("line", *SETTINGS)
    work = Work([Link(run.folder, run.spec, run.spec["shards"])], {}, Placement(1, 0, 1, 0, False))
    for number, stop_at in enumerate((8, None)):
        with lent(work, str(tmp_path / "storage")) as away:
            assert not run.mark_if_dead()
            with borrowed(away, tmp_path / f"node{number}") as here:
                (link,) = here.work.in_turn
                assert not link.folder.is_relative_to(home) and "storage" in link.shards
                carry_on(Run(link.folder), stop_at)
    monkeypatch.setenv("TERRATRAIN_HOME", str(home))
    unbroken = trained("line", *SETTINGS)
    assert run.refresh().resumed_from == 8 and same_weights(run, unbroken)
    assert series(run) == series(unbroken) and not contents(tmp_path / "storage" / "loans")
