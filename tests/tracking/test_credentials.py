import random
import secrets
from urllib.parse import unquote, urlsplit

import pytest

import terratrain
from helpers import new_run, trained
from terratrain.files import without_credentials
from terratrain.tracking.store import tracking_uri

ODD = "@:/#?&=%'\"$()[]\\ é+,;"


def odd_passwords():
    draw = random.Random(0)
    return ["S3CRET".join(["", *draw.choices(ODD, k=3), ""]) for _ in range(300)]


def test_any_password_leaves_any_url():
    for password in odd_passwords():
        for scheme in ("https", "postgresql+psycopg2", "zip::s3"):
            url = f"{scheme}://me:{password}@host:5432/a/b.nc"
            assert without_credentials(f"('{url}')") == f"('{scheme}://host:5432/a/b.nc')"


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("https://TOKEN@host/a", "https://host/a"),
        ("https://me@lab.org:1234@host/a", "https://host/a"),
        ("postgresql://host/db?user=me&password=it's", "postgresql://host/db"),
        ("403, url='https://h/a.nc?sv=1&sig=a%2F/b=')", "403, url='https://h/a.nc')"),
        ("exceeded with url: /a?X-Amz-Signature=1 (Caused", "exceeded with url: /a (Caused"),
        ('["ftp://a:b@one/x","ftp://c:d@two/y"]', '["ftp://one/x","ftp://two/y"]'),
        ("models:/green@champion", None),
        ("https://host:8080/sets/cube@v2/a.zarr", None),
        ("http://[::1]:5000/a@b", None),
        ("s3://bucket/199?/year=1/*.nc", None),
        ("/data/what?/a=b.nc", None),
        ("MLflow at http://host:5000: down. Write to me@lab.org", None),
    ],
)
def test_only_credentials_go(text, clean):
    assert without_credentials(text) == (clean or text)


def test_a_server_gets_the_password_as_it_was_typed(monkeypatch):
    for password in odd_passwords():
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:{password}@host:5000")
        parts = urlsplit(tracking_uri())
        assert (parts.hostname, unquote(parts.password)) == ("host", password)


def test_a_planted_password_is_in_nothing_that_was_written(home):
    secret = secrets.token_hex(8)
    url = f"postgresql://me:a/b@c#{secret}@host/db?sslpassword={secret}"
    run = trained("line", f"name=from {url}", f"tags.origin={url}", f"experiment={url}")
    failed = new_run("line")
    with pytest.raises(OSError, match=secret), failed.active():
        raise OSError(f"Cannot reach {url}")
    assert failed.message == "OSError: Cannot reach postgresql://host/db"
    terratrain.sync()
    terratrain.load(terratrain.register(run.run_id, "line")["model_uri"])
    files = [file for file in home.rglob("*") if file.is_file()]
    assert {"mlflow.db", "config.yaml", "MODEL_CARD.md"} < {file.name for file in files}
    assert not [file for file in files if secret.encode() in file.read_bytes()]
