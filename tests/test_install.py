"""The package as a user installs it: outside the checkout, read-only, and run by somebody who is not root."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PIP = [sys.executable, "-m", "pip", "--quiet"]
# The right to read anything lets this user reach an interpreter under root's home. It gives no right to write.
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
AS_NOBODY += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
WHO_AND_WHERE = "import os, recsys_daemon, recsys_stream as s; print(os.getuid(), recsys_daemon.__file__, s.__file__)"


def built_wheel(folder):
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


@pytest.mark.parametrize("origin", [built_wheel, lambda _: f"git+{ROOT.as_uri()}"], ids=["wheel", "git"])
def test_an_install_learns_a_file_and_recommends(origin, tmp_path):
    installed, home = tmp_path / "installed", tmp_path / "home"
    subprocess.run([*PIP, "install", "--no-deps", "--target", installed, origin(tmp_path)], check=True)
    subprocess.run(["chmod", "-R", "a-w", installed], check=True)
    home.mkdir()
    home.chmod(0o777)
    (home / "orders.csv").write_text("customer,sku\nann,tent\nann,stove\nbob,tent\n")

    def run(*arguments):
        # The dependencies are this environment's, but the install comes first on the path.
        environment = {"PATH": os.environ["PATH"], "HOME": str(home), "PYTHONPATH": str(installed)}
        prefix = AS_NOBODY if os.geteuid() == 0 else []
        return subprocess.check_output([*prefix, *arguments], cwd=home, env=environment, text=True)

    user, *modules = run(sys.executable, "-c", WHO_AND_WHERE).split()
    assert user != "0"
    assert all(Path(module).is_relative_to(installed) for module in modules)
    program = installed / "bin" / "recsys-stream"
    status = run(program, "run", "--source", "orders.csv", "--store", "model", "--until-end", "--http", "off", "--json")
    assert json.loads(status)["events_learned"] == 3
    found = json.loads(run(program, "recommend", "bob", "--store", "model", "--json"))["items"]
    assert {each["item"] for each in found} == {"tent", "stove"}
    subprocess.run(["chmod", "-R", "u+w", installed], check=True)  # so that it can be cleared away
