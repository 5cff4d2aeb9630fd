"""What keeps training fast, as far as it shows without a clock."""

import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

from helpers import carry_on, new_run, same_weights, task_and_batches, trained
from terratrain.data.shards import Shards
from terratrain.data.stream import Stream
from terratrain.launch.local import launch
from terratrain.launch.spec import create_run
from terratrain.plugins import task_class
from terratrain.training.scoring import score, scored_records


@pytest.mark.parametrize(
    ("name", "data", "settings"),
    [
        ("vegetation", "rows=6 columns=8 years=8", "model.width=16"),
        ("dunes", "series=3 frames=14 rows=64 columns=128", "model=gan model.width=16"),
        ("storms", "events=100 frames=9", "model=tiny"),
    ],
)
def test_losses_compile_to_one_graph_for_every_batch(name, data, settings, tmp_path):
    """A break or a second graph would cost a GPU its CUDA graphs and fused kernels."""
    source = tmp_path / task_class(name).synthetic_name
    task_class(name).synthesize(source, data.split())
    run = new_run(name, f"data.source={source}", *settings.split())
    task, batch_at = task_and_batches(run, batch_size=2)
    for update in task.stages()[0].updates:
        graphs = []

        def note(graph, inputs, graphs=graphs):
            graphs.append(graph)
            return graph

        compiled = torch.compile(update.loss, backend=note, fullgraph=True, dynamic=False)
        for batch in map(batch_at, range(2)):
            torch.testing.assert_close(compiled(batch), update.loss(batch))
        assert len(graphs) == 1
    torch.compiler.reset()


def test_no_library_takes_more_threads_than_the_run_was_given():
    run, seen = new_run("line"), set()

    def watch():
        seen.update([torch.get_num_threads()], (pool["num_threads"] for pool in threadpool_info()))

    with threadpool_limits(2, "blas"):
        launch(run, Shards(run.spec["shards"]), cores=1, watch=watch)
    assert seen == {1}


def test_no_batch_is_cut_beyond_the_last_step(monkeypatch):
    cut, shuffled = [], Stream.shuffled

    def noted(self, seed, batch_size, steps, lanes):
        cut.extend(steps)
        return shuffled(self, seed, batch_size, steps, lanes)

    monkeypatch.setattr(Stream, "shuffled", noted)
    trained("line", "trainer.steps=20")
    assert cut == list(range(20))


def test_a_brief_trial_lacks_only_its_figures(small):
    alone = trained("vegetation", *small)
    trial = carry_on(create_run(alone.spec | {"parent": "a-sweep"}))
    assert [len(list(run.folder.glob("plots/*"))) for run in (alone, trial)] == [2, 0]
    assert same_weights(alone, trial)
    assert len({(run.folder / "tables/scores.csv").read_text() for run in (alone, trial)}) == 1


def test_scores_from_the_calibrations_forecasts_equal_fresh_ones(small):
    run = new_run("vegetation", *small)
    (task, _), shards = task_and_batches(run), Shards(run.spec["shards"])
    task.wants_figures = False
    torch.nn.init.normal_(task.forecaster.write.weight, std=0.1)
    assert score(task, shards).metrics == task.evaluate(scored_records(task, shards)).metrics
    assert not task.evaluate([]).metrics


def test_remembered_flop_counts_are_of_the_same_model(small):
    variants = ["seed=1", "seed=2", "model.context=12", "freeze=[*.blocks.*]"]
    runs = (
        carry_on(create_run(new_run("vegetation", *small, v).spec | {"parent": "a-sweep"}))
        for v in variants
    )
    first, again, shorter, frozen = (run.metrics["flops_per_step"] for run in runs)
    assert first == again > frozen > shorter
