"""`python -m devtools.stored_model FORMAT` writes models of that checkpoint format, for every later version to open.

The release's own code writes them, so the format must be in `RELEASED_FORMATS`.
"""

import json
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from devtools import full_model
from devtools.daemon import Daemon, program
from devtools.releases import RELEASED_FORMATS, ROOT
from devtools.stored_answers import answers
from devtools.streams import START_MS, shop_log
from recsys_stream import Recommender
from recsys_stream.store.format import FORMAT

FOLDER = ROOT / "tests" / "stored_models"
OBJECTIVES = ("softmax", "logistic", "squared", "ratings")
MODELS = (*OBJECTIVES, "full")
MAX_MEMORY, WISH_WEIGHT = "8MiB", 2
LONG_ID = "customer-" + "0123456789" * 5
EVENTS: list[dict[str, Any]] = [
    {
        "type": "item",
        "item": "i1",
        "title": "Tent",
        "features": {"kind": "tents", "price": 9.5},
        "attributes": {"in": ["de"]},
    },
    {"type": "user", "user": LONG_ID, "features": {"region": "north"}},
    *shop_log(80, 6, 20, days=2).to_pylist(),
    {"type": "link", "user": LONG_ID, "alias": "u0"},
    {"type": "rating", "user": "u0", "item": "i1", "value": 4.5, "id": "once", "context": {"device": "phone"}},
    {"type": "wish", "user": "u0", "item": "i2"},
    {"type": "item", "item": "i0", "available": False},
    {"type": "delete_item", "item": "i3"},
    {"type": "delete_user", "user": "u1"},
]
# Each is ignored by a model that has kept its resends and tombstones.
STALE_EVENTS = [
    EVENTS[-5],
    {"type": "click", "user": "u1", "item": "i1", "timestamp": START_MS},
    {"type": "click", "user": "u2", "item": "i3"},
]
# The events that the daemon learns in each of its runs. Few change few rows, and so add a generation.
RUNS = (EVENTS[:-2], EVENTS[-2:-1], EVENTS[-1:])


def write_models(folder: Path, version: int) -> None:
    """Each under its own prefix, with its answers beside it. Call this on the code that writes `version`."""
    assert version == FORMAT, f"this code writes format {FORMAT}"
    release = RELEASED_FORMATS[version]
    for objective in OBJECTIVES[1:]:
        model = _new_model(objective)
        model.learn(EVENTS)
        model.save(folder, prefix=objective)

    model = _new_model("softmax")
    users, stale_events = full_model.fill(model)
    model.save(folder, prefix="full")
    _write_answers(folder, "full", release, users, stale_events)
    print(f"{'full':26}{'live':>7}{'used':>7}{'cap':>7}")
    for table, counts in full_model.rows_held(model).items():
        print(f"{table:26}" + "".join(f"{count:7}" for count in counts))

    _learn_as_daemon(folder, "softmax", release)  # last, so that it finds the kernels compiled
    users = sorted({event["user"] for event in EVENTS if "user" in event})
    for objective in OBJECTIVES:
        _write_answers(folder, objective, release, users, STALE_EVENTS)


def _new_model(objective: str) -> Recommender:
    return Recommender(objective=objective, max_memory=MAX_MEMORY, weights={"wish": WISH_WEIGHT})


def _learn_as_daemon(folder: Path, prefix: str, release: str | None) -> None:
    """The files are kept, so that a test can offer them again."""
    config = folder / f"{prefix}.toml"
    config.write_text(f'[model]\nmax_memory = "{MAX_MEMORY}"\nweights = {{ wish = {WISH_WEIGHT} }}\n')
    for number, events in enumerate(RUNS, 1):
        source = folder / f"{prefix}-{number}.jsonl"
        source.write_text("".join(f"{json.dumps(event)}\n" for event in events))
        flags = ["--source", source, "--store", folder, "--prefix", prefix, "--config", config, "--until-end"]
        daemon = Daemon(*flags, release=release)
        assert daemon.ended() == 0, daemon.log
    manifest = json.loads((folder / prefix / "manifest.json").read_text())["manifest"]
    assert len(manifest["generations"]) >= len(RUNS), manifest["generations"]


def _write_answers(
    folder: Path, prefix: str, release: str | None, users: Iterable[str], stale_events: list[dict[str, Any]]
) -> None:
    found = answers(Recommender.load(folder, prefix=prefix), users)
    assert len(found["users"]) == found["status"]["users"]
    command, environment = program(release)
    status = subprocess.check_output(
        [*command, "status", "--store", folder, "--prefix", prefix, "--json"], env=environment
    )
    found |= {"positions": json.loads(status)["positions"], "stale_events": stale_events}
    (folder / f"{prefix}.json").write_text(json.dumps(found))


def main(version: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        script = f"from devtools.stored_model import Path, write_models; write_models(Path({folder!r}), {version})"
        subprocess.run([sys.executable, "-c", script], env=program(RELEASED_FORMATS[version])[1], check=True)
        with zipfile.ZipFile(FOLDER / f"format-{version}.zip", "w", zipfile.ZIP_LZMA) as archive:
            for path in sorted(Path(folder).rglob("*")):
                archive.write(path, path.relative_to(folder))


if __name__ == "__main__":
    main(int(sys.argv[1]))
