"""What one more trial of two steps adds to a sweep that runs one at a time, MLflow included."""

from common import synthetic_cube
from harness import Contest, Cost, Result, command
from stock_chain import run_chain


def _marginal(cost_of, more):
    """Start-up is the whole of a sweep of one trial."""
    first = cost_of(1)
    return Result(cost_of(1 + more) - first, first, work=more)


def contests(folder, smoke):
    job = [f"data.source={synthetic_cube(folder)}", "trainer.steps=2", "trainer.batch_size=128"]

    def sweep(count) -> Cost:
        seeds = f"sweep.grid.seed=[{','.join(map(str, range(count)))}]"
        return command("sweep", "search", "task=vegetation", *job, seeds, "cluster.cpus=1").cost

    def chain(count) -> Cost:
        return run_chain(folder, [([*job, f"seed={seed}"], 0.01) for seed in range(count)]).cost

    def train() -> Result:
        return Result(command("train", "vegetation", *job, "cluster.cpus=1").cost)

    train()  # for the shards and MLflow's store
    yield Contest(
        "one more trial",
        {"terratrain sweep": lambda: _marginal(sweep, 1 if smoke else 30)},
        {"stock chain": lambda: _marginal(chain, 1 if smoke else 2), "terratrain train": train},
        unit="trials",
        goal="10x each",
        repeats=1,
    )
