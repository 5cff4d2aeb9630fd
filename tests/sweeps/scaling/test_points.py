import pandas as pd
import pytest

from terratrain.errors import UserError
from terratrain_sweeps.scaling.points import MOST_POINTS, read_points

CLEAN = "parameters,tokens,loss\n70000000,1400000000,3.125\n1400000000,28000000000,2.5\n"
SAVED = {
    "clean": CLEAN,
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title and gaps": "Loss, by size\n\n# two runs\n" + CLEAN.replace("5\n1", "5\n,,\n1"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "German": "N;D;L\n70.000.000;1.400.000.000;3,125\n1,4E+09;28 000 000 000;2,5\n",
    "thousands": 'N,D,loss\n"70,000,000","1,400,000,000",3.125\n"1,400,000,000",2.8e10,2.5\n',
    "suffixes": "n_params, Tokens, train_loss, Val Loss\n70M, 1.4B, 1, 3.125\n1.4 B, 28b, 1, 2.5\n",
    "FLOPs": "Model Size,Training FLOP,loss,\n7e7,5.88e17,3.125,\n1.4e9,2.352e20,2.5\n",
    "UTF-16": CLEAN.encode("utf-16"),
    "Windows-1252": ("Größen\n" + CLEAN).encode("cp1252"),
}
WRONG = {
    "": "is empty",
    "a,b\n1,2\n": "no column of parameters, nor of tokens or flops, nor of loss",
    "N,D,loss,loss\n1,2,3,4\n": "two columns named 'loss'",
    CLEAN + "1,2,oops\n": "row 4: loss 'oops' is not a number",
    CLEAN + "\n1,2\n": "row 5: loss '' is not a number",
    CLEAN + "1,2,inf\n": "row 4: loss 'inf' is not a number",
    CLEAN + "1,0,2\n": "row 4: tokens '0' is not above zero",
    CLEAN + "1,2,-2\n": "row 4: loss '-2' is not above zero",
    CLEAN + "1e300,2,2\n": "row 4: parameters '1e300' is out of range",
    CLEAN + "70,000,2,2\n": "row 4 has more cells than the header",
    CLEAN + '1,2,"2,5"\n': "row 4: loss '2,5' has another decimal mark",
    "N;D;loss\n527,000;9000;2.345\n": "row 2: N '527,000' could be thousands or a decimal",
    "N,D,L,unique_tokens\n1,2,3,4\n1,2,3,5\n": "row 3: unique_tokens '5' differs",
    "run,N,D,L\na,1,2,3\nTotal,1,2,3\n": "row 3 sums up the other rows",
    "PK\3\4\0\0": "Save it as CSV",
    "N,D,L\n" + "1,2,3\n" * (MOST_POINTS + 1): "over 5,000 rows",
}


def read(tmp_path, content, **options):
    path = tmp_path / "runs.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_points(path, **options)


@pytest.mark.parametrize("way", SAVED)
def test_tables_as_people_save_them(tmp_path, way):
    points = read(tmp_path, SAVED[way])
    assert points.parameters.tolist() == [7e7, 1.4e9]
    assert points.tokens == pytest.approx([1.4e9, 2.8e10])
    assert points.flops == pytest.approx([5.88e17, 2.352e20])
    assert points.loss.tolist() == [3.125, 2.5]


@pytest.mark.parametrize("content", WRONG, ids=WRONG.values())
def test_a_wrong_table_names_the_cause(tmp_path, content):
    with pytest.raises(UserError, match=WRONG[content]):
        read(tmp_path, content)


def test_a_missing_file_is_a_users_mistake(tmp_path):
    with pytest.raises(UserError, match="does not exist"):
        read_points(tmp_path / "absent.csv")


def test_a_data_frame_with_trunks_and_hours():
    columns = {"N": 1e6, "D": [1e7, 2e7, 3e7, 4e7], "loss": 2.0, "hours": 0.5}
    points = read_points(pd.DataFrame(columns | {"run": ["a", "a", None, None]}))
    assert [family.tolist() for family in points.families()] == [[0, 1], [2], [3]]
    assert points.seconds.tolist() == [1800] * 4
    assert not read_points(pd.DataFrame(columns | {"run": list("abcd")})).families()


def test_dropping_names_the_rows(tmp_path):
    points = read(tmp_path, CLEAN, drop_highest=1)
    assert points.loss.tolist() == [2.5] and "Row 2 (loss 3.125)" in points.dropped[0]
    for count in (-1, 2):
        with pytest.raises(UserError, match="Cannot drop"):
            read(tmp_path, CLEAN, drop_highest=count)
