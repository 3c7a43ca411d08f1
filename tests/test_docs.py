"""The examples in the README and docs/ run as they stand."""

import re
import shlex

import numpy as np
import pytest

from tami_dask.models.base import SVM_PARAMETERS
from tami_dask.models.registry import METHODS, assemble
from tests.helpers import ROOT, labelled_bags, text_bags, write_json_lines, write_table

PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    *sorted(ROOT.glob("docs/*.md")),
    ROOT / "storage/FORMAT.md",
]


@pytest.mark.slow
def test_examples(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    bags, y = labelled_bags()
    write_table(tmp_path / "bags.csv", bags, np.array(["cat", "dog"])[y])
    (tmp_path / "dumps").mkdir()
    users, topics = text_bags()
    rows = [{"bag": n, "label": int(topics[n]), "texts": texts} for n, texts in enumerate(users)]
    write_json_lines(tmp_path / "dumps/1.jsonl", rows)
    for page in PAGES:
        namespace = {"__name__": "__main__"}
        for language, code in re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL):
            if language == "python":
                exec(compile(code, page.name, "exec"), namespace)
            for arguments in re.findall(r"^tami-dask (.*)", code, re.MULTILINE):
                cli(*shlex.split(arguments))
    made = {path.name for path in tmp_path.iterdir()}
    assert made >= {"predictions.csv", "python.model", "vectors.zarr", "arrays.zarr"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_setting_is_documented():
    names = "methods", "other-methods", "witness", "auto", "rare-classes"
    pages = "".join((ROOT / f"docs/{name}.md").read_text() for name in names)
    documented = set(re.findall(r"^\| `(\w+)` \|", pages, re.M)) - set(METHODS)
    documented -= {"f1", "none"}  # Values of threshold.
    settings = {key for name in METHODS for key in assemble(name, {}, {}).parameters()[0]}
    assert documented == settings | set(SVM_PARAMETERS)
