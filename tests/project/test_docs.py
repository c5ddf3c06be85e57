"""Runs the examples of each page from top to bottom, in an empty directory, with a topic and a Redis of its own.

A block's first line says what is done with it:

    sh, python          Run, and must succeed. A page's Python blocks share their names; `>>>` makes a doctest.
    sh background       A daemon, left running once it is ready.
    sh no-run           Not run. The commands and flags of recsys-stream in it must exist.
    python no-run       Only compiled.
    ANY file=NAME       Saved under that name.
    toml, json, yaml    Must parse.
    output              Each line must be a part of what the block before it printed.

Ports 9092, 6379 and 8750 on localhost, and the topic `events`, stand for the page's own.
"""

import contextlib
import doctest
import os
import re
import shlex
import subprocess
import tomllib
from pathlib import Path

import msgspec
import pytest
import yaml

from devtools import doc_tables
from devtools.docs import PAGES, brought_up_to_date
from devtools.servers import free_port, wait_until
from devtools.services import Redis
from recsys_daemon.cli.main import cli
from recsys_stream.errors import RecsysError
from tests.harness import COMMAND

BLOCK = re.compile(r"^```(\w*) ?(.*)\n((?s:.*?))^```$", re.MULTILINE)
PARSERS = {"toml": tomllib.loads, "json": msgspec.json.Decoder().decode_lines, "yaml": yaml.safe_load}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


class Session:
    def __init__(self, kafka, stack, capsys):
        self._stack, self._capsys, self._names, self._printed = stack, capsys, {}, ""
        self._http = f"127.0.0.1:{free_port()}"
        self._places = {
            r":9092/events\b": kafka.create_topic().removeprefix("kafka://"),
            ":9092": kafka.address,
            ":6379": stack.enter_context(Redis()).address,
            ":8750": self._http,
        }
        path = f"{Path(COMMAND).parent}:{os.environ['PATH']}"
        self._environment = os.environ | {"PATH": path, "RECSYS_HTTP": self._http}

    def follow(self, language, note, text):
        for port, ours in self._places.items():
            text = re.sub(rf"(localhost|127\.0\.0\.1){port}", ours, text)
        if language in PARSERS:
            PARSERS[language](text)
        if note.startswith("file="):
            Path(note.removeprefix("file=")).write_text(text, "utf-8")
        elif language == "output":
            for line in text.splitlines():
                assert " ".join(line.split()) in " ".join(self._printed.split())
        elif language == "python":
            self._python(text, note)
        elif language in ("sh", "bash"):
            {"": self._shell, "background": self._daemon, "no-run": check_flags}[note](text)

    def _python(self, text, note):
        if ">>>" in text:
            example = doctest.DocTestParser().get_doctest(text, self._names, "example", None, 0)
            assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example, clear_globs=False).failed
            self._names = example.globs
            return
        code = compile(text, "example", "exec")
        if note != "no-run":
            self._capsys.readouterr()
            exec(code, self._names)
            self._printed = self._capsys.readouterr().out

    def _shell(self, text):
        arguments = ["bash", "-euo", "pipefail", "-c", text]
        run = subprocess.run(arguments, env=self._environment, capture_output=True, text=True, timeout=200)
        self._printed = run.stdout + run.stderr
        assert run.returncode == 0, text + self._printed

    def _daemon(self, text):
        process = self._stack.enter_context(subprocess.Popen(["bash", "-c", f"exec {text}"], env=self._environment))
        self._stack.callback(process.kill)
        probe = ["curl", "--silent", "--fail", f"http://{self._http}/readyz"]
        wait_until(lambda: process.poll() is not None or not subprocess.run(probe).returncode, 200, "the daemon")
        assert process.poll() is None, text


def check_flags(text):
    for line in re.findall(r"^(?:\S*/)?recsys-stream (\w[^|&;\n]*)", text.replace("\\\n", " "), re.MULTILINE):
        name, *words = shlex.split(line, comments=True)
        known = {flag for option in cli.commands[name].params for flag in option.opts + option.secondary_opts}
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= known | {"--help"}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```" in page.read_text("utf-8")], ids=lambda page: page.name
)
def test_the_examples_run(page, kafka, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with contextlib.ExitStack() as stack:
        session = Session(kafka, stack, capsys)
        for block in BLOCK.findall(page.read_text("utf-8")):
            session.follow(*block)


@each_page
def test_the_generated_tables_are_current(page):
    text = page.read_text("utf-8")
    assert text == brought_up_to_date(text), "run `make docs`"


@each_page
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", BLOCK.sub("", page.read_text("utf-8")))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_a_model_setting_with_no_description_is_named(monkeypatch):
    monkeypatch.delitem(doc_tables.MODEL_SETTINGS, "replay")
    with pytest.raises(RecsysError, match="see replay"):
        doc_tables.model_settings()
