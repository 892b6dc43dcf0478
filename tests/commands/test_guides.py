"""Each reader's guide, command for command, on the demo's runs."""

import shlex
import shutil

import pytest

from tests.support import ROOT, rackbench


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guides")
    rackbench("demo", cwd=folder)
    return folder / "rackbench-demo"


@pytest.mark.parametrize("reader", ["facilities", "capacity", "finops"])
def test_every_command_of_a_guide_runs(demo, tmp_path, reader):
    shutil.copytree(demo, tmp_path / demo.name)
    lines = (ROOT / "docs" / "guides" / f"{reader}.md").read_text().replace("\\\n", "").splitlines()
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("    rackbench ")]
    commands = [words for words in commands if words != ["demo"]]  # the fixture has run it
    assert commands
    for words in commands:
        rackbench(*words, cwd=tmp_path)
