"""The examples in the README, the manual and the notebooks run, and the manual covers the public names."""

import ast
import re
from pathlib import Path

import nbclient
import nbformat
import pytest

import jbsa

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Imports run from left to right only.
LAYERS = "core space data hypergraph mcmc chains models problems readers search drivers api plots adapters cli"


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(examples(page)), page, "exec"), {"__name__": "example"})


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_are_stored_clean_and_draw_a_picture(path, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND")
    notebook = nbformat.read(path, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert any("image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", []))


def test_public_names_are_in_the_manual_and_functions_have_examples():
    manual = "\n".join(page.read_text() for page in PAGES)
    for module in jbsa, jbsa.chains, jbsa.hypergraph, jbsa.plots, jbsa.problems:
        for name in module.__all__:
            assert re.search(rf"[`.]{name}\b", manual), name
            value = getattr(module, name)
            assert isinstance(value, type) or not callable(value) or ">>>" in value.__doc__, name


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)


def test_imports_run_one_way():
    layers = LAYERS.split()
    for path in (ROOT / "jbsa").glob("*/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("jbsa."):
                assert layers.index(node.module.split(".")[1]) <= layers.index(path.parent.name), path
