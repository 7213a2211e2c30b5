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


def imported_layers(source):
    """In any spelling: `import jbsa.x`, `from jbsa import x` and `from jbsa.x import y`."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "a relative import"
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return {name.split(".")[1] for name in names if name.startswith("jbsa.")} - {"__version__"}


def test_imports_run_one_way():
    assert imported_layers("import jbsa.a, numpy\nfrom jbsa import b\nfrom jbsa.c.d import e") == {"a", "b", "c"}
    layers = LAYERS.split()
    for path in (ROOT / "jbsa").rglob("*.py"):
        layer = path.relative_to(ROOT / "jbsa").parts[0].removesuffix(".py")
        if not layer.startswith("__"):
            assert imported_layers(path.read_text()) <= set(layers[: layers.index(layer) + 1]), path
