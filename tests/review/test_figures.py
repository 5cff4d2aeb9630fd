import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from helpers import trained
from terratrain.review.curves import losses
from terratrain.review.figures import save_figure


def test_the_csv_holds_what_is_drawn(tmp_path):
    figure = Figure(figsize=(4, 3))
    lines, bars, mesh, image = figure.subplots(2, 2).flat
    lines.plot([1, 2], [3, 4], label="=line")
    lines.axhline(7, label="rule")
    lines.scatter([5], [6], c=[8], label="dot")
    lines.fill_between([1, 2], [0, 1], [2, 3], label="band")
    bars.barh(["cats", "dogs"], [3, 9])
    values = np.array([[1, 2, 3], [4, np.nan, 6]])
    figure.colorbar(mesh.pcolormesh([10, 20, 30], [1, 2], values))
    image.imshow(values)
    table = pd.read_csv(save_figure(figure, tmp_path, "all")[-1])

    def drawn(query, *columns):
        return table.query(query)[list(columns)].fillna(-1).values.tolist()

    assert drawn('series == "\'=line"', "x", "y") == [[1, 3], [2, 4]]
    assert drawn("series == 'rule'", "x", "y") == [[-1, 7]] * 2
    assert drawn("series == 'dot'", "x", "y", "value") == [[5, 6, 8]]
    assert set(map(tuple, drawn("series == 'band'", "x", "y"))) == {(1, 0), (2, 1), (1, 2), (2, 3)}
    assert drawn("panel == 2", "y_name", "x") == [["cats", 3], ["dogs", 9]]
    assert drawn("panel == 3 and y == 2", "x", "value") == [[10, 4], [20, -1], [30, 6]]
    assert drawn("panel == 4 and y == 0", "x", "value") == [[0, 1], [1, 2], [2, 3]]
    assert table["panel"].max() == 4


def test_a_curve_ends_on_the_last_weights_and_not_the_kept_ones():
    run = trained("line", "trainer.keep_best=true", "trainer.validate_every=1", "trainer.lr=3")
    assert run.metrics["last_val_loss"] > run.metrics["val_loss"]
    assert losses(run)["val_loss"].iloc[-1] == pytest.approx(run.metrics["last_val_loss"])
