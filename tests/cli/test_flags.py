"""Flags, variables and the config file, and what a mistake in them says."""

import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

from recsys_daemon.cli.commands.run import daemon_flags, run_options
from recsys_daemon.cli.main import cli, main


@pytest.fixture(autouse=True)
def _in_a_shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("recsys_daemon.monitoring.logs.set_up", lambda *_: None)  # or it replaces pytest's handlers
    (tmp_path / "my orders.csv").write_text("user,item\nann,tent\n")
    (tmp_path / "secret").write_text("from/f@ile\r\n")


@pytest.fixture
def options(tmp_path):
    """What `run` would be given."""

    def parse(*flags, config="", **variables):
        (tmp_path / "shop.toml").write_text(f'\ufeffsource = "my orders.csv"\nstore = "redis://cache"\n{config}')
        probe = click.command("probe")(daemon_flags(lambda as_json, **flags: run_options(**flags)))
        arguments = ["probe", "--config", "shop.toml", *flags]
        group = click.Group(commands=cli.commands | {"probe": probe})
        return (
            CliRunner()
            .invoke(group, arguments, env=variables, standalone_mode=False, catch_exceptions=False)
            .return_value
        )

    return parse


def test_flag_beats_variable_beats_file(options):
    assert options().prefix == "recsys"
    assert options(config='prefix = "file"').prefix == "file"
    assert options(config='prefix = "file"', RECSYS_PREFIX="variable").prefix == "variable"
    assert options("--prefix", "flag", config='prefix = "file"', RECSYS_PREFIX="variable").prefix == "flag"
    assert not options(config="until-end = true", RECSYS_UNTIL_END="false").until_end
    assert options(config="kafka_tls = true", RECSYS_KAFKA_TLS="false").security.tls is False
    assert options(RECSYS_SOURCE="my orders.csv").sources == ("my orders.csv",)


def test_the_same_order_holds_between_a_secret_and_its_file(options):
    assert options(config='token_file = "secret"').token == "from/f@ile"
    assert options(config='token_file = "secret"', RECSYS_TOKEN="variable").token == "variable"
    assert options("--token-file", "secret", RECSYS_TOKEN="variable").token == "from/f@ile"
    assert options(RECSYS_STORE_PASSWORD_FILE="secret").store == "redis://:from%2Ff%40ile@cache"
    assert options("--store", "rediss://ann@cache/2", "--store-password", "x").store == "rediss://ann:x@cache/2"


def test_pairs_are_written_as_flags_variables_or_tables(options):
    expected = (("user", "Buyer no"), ("ignore", "A"), ("ignore", "B"))
    assert options("--columns", "user=Buyer no, ignore=A", "--columns", "ignore=B").reading.columns == expected
    assert options(RECSYS_COLUMNS="user=Buyer no,ignore=A,ignore=B").reading.columns == expected
    assert options(config='[columns]\nuser = "Buyer no"\nignore = ["A", "B"]').reading.columns == expected


@pytest.mark.parametrize(
    ("flags", "config", "said"),
    [
        (["--passes", "0"], "", "--passes"),
        (["--source", "absent.csv"], "", "no file absent.csv"),
        (["--source", "kafka://ann:hunter2@broker/events"], "", "a Kafka address reads"),
        (["--store", "redis://:hunter2@cache", "--store-password", "hunter2"], "", "holds no password"),
        (["--token", "hunter2", "--token-file", "secret"], "", "not both"),
        (["--kafka-password", "hunter2"], "", "--kafka-user"),
        (["--columns", "buyer=Name"], "", "no field 'buyer'"),
        (["--columns", "user"], "", "FIELD=COLUMN"),
        (["--types", "fav=love"], "", "no type 'love'"),
        (["--encoding", "morse"], "", "no --encoding"),
        (["--format", "ga3"], "", "ga4"),
        ([], "token = hunter2", "is not TOML"),
        ([], 'prefx = "a"', "did you mean prefix"),
        ([], 'prefix = ["a"]', "one value"),
        ([], "[model]\nfactor = 3", "try factors"),
        ([], '[mapping]\nusr = "a"', "usr"),
    ],
)
def test_a_mistake_is_one_line_with_no_secret_and_status_2(flags, config, said, tmp_path, monkeypatch, capsys, caplog):
    (tmp_path / "shop.toml").write_text(f'source = "my orders.csv"\nstore = "store"\n{config}')
    monkeypatch.setattr(sys, "argv", ["recsys-stream", "check", "--config", "shop.toml", *flags])
    with pytest.raises(SystemExit, match="2"):
        main()
    (line,) = capsys.readouterr().err.splitlines() + [
        record.message for record in caplog.records if record.levelname == "ERROR"
    ]
    assert said in line
    assert "hunter2" not in line


@pytest.mark.parametrize(
    ("code", "heavy"),
    [
        ("import recsys_daemon.cli.main", {"numpy", "kafka", "redis"}),
        ("from recsys_stream import Publisher", {"numba"}),
    ],
)
def test_light_uses_import_nothing_heavy(code, heavy):
    listing = subprocess.check_output([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True)
    assert not heavy.intersection(listing.split())
