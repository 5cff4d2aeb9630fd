import torch

from helpers import carry_on, new_run, same_weights, series, trained, weights


def test_the_best_weights_are_kept_also_through_a_resume(small):
    settings = [*small, "trainer.steps=40", "trainer.lr=0.3", "trainer.schedule=constant"]
    settings += ["trainer.validate_every=2", "trainer.checkpoint_every=1"]
    run, last = (trained("vegetation", *settings, f"trainer.keep_best={k}") for k in (True, False))
    step, loss = min(series(last, "val_loss"), key=lambda point: point[1])
    assert step < 38 and (run.metrics["kept_step"], run.metrics["val_loss"]) == (step, loss)
    assert run.metrics["last_val_loss"] == last.metrics["val_loss"]
    resumed = carry_on(new_run("vegetation", *settings), stop_at=step + 1)
    assert same_weights(carry_on(resumed), run)
    at_best = carry_on(new_run("vegetation", *settings), stop_at=step)
    assert torch.equal(*(weights(r)["forecaster.read.weight"] for r in (run, at_best)))
