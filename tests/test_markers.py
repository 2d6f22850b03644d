import tomllib

from tests.cases import ROOT
from tests.conftest import FOLDER_MARKERS


def test_the_folders_that_ci_runs_again_exist():
    folders = {folder for each in FOLDER_MARKERS.values() for folder in each}
    assert [folder for folder in folders if not any(ROOT.glob(f"tests/{folder}/test_*.py"))] == []


def test_contributing_explains_every_marker(pytestconfig):
    text = (ROOT / "CONTRIBUTING.md").read_text("utf-8")
    options = tomllib.loads(pytestconfig.inipath.read_text("utf-8"))["tool"]["pytest"][
        "ini_options"
    ]
    names = [line.partition(":")[0] for line in options["markers"]]
    assert [name for name in names if f"`{name}`" not in text] == []
