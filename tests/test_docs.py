import inspect
import re

import pytest

import convsel
from tests.cases import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    page.name: re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S) for page in PAGES
}


@pytest.mark.parametrize("page", [name for name, blocks in EXAMPLES.items() if blocks])
def test_examples_run(device, page, tmp_path, monkeypatch, cache):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in EXAMPLES[page]:
        exec(compile(block, page, "exec"), names)
    assert "convsel" in names


def test_links_resolve():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_the_reference_has_a_page_for_every_public_module():
    pages = "".join(page.read_text("utf-8") for page in (ROOT / "docs/reference").glob("*.md"))
    public = {name for name in convsel.__all__ if inspect.ismodule(getattr(convsel, name))}
    wanted = {"convsel", *(f"convsel.{name}" for name in public | {"onnx", "torch"})}
    assert set(re.findall(r"^::: (\S+)", pages, re.MULTILINE)) >= wanted
