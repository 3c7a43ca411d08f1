"""``evaluate`` and ``info --plot`` as a user meets them."""

import gzip
import json
import re

import numpy as np
import pytest

from tami_dask import ingest
from tests.helpers import labelled_bags, skewed_bags, text_bags, write_json_lines, write_table

BAGS, Y = labelled_bags(30)
PETS = np.array(["cat", "<dog>"])[Y]


@pytest.fixture(autouse=True)
def tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "more").mkdir()
    for name in "pets.csv", "more/pets.csv", "more/narrow.csv":
        write_table(
            tmp_path / name, [bag[:, :3] for bag in BAGS] if "narrow" in name else BAGS, PETS
        )


def test_one_data_set_gives_a_table_and_confusion_matrices(cli):
    out = cli("evaluate", "pets.csv", "--folds", 3, "--method", "simple-mi").out
    assert "Stratified 3-fold cross-validation" in out
    assert re.search(r"^pets +simple-mi +cat +100\.0 ± +0\.0( +100\.0){6} +50\.0 ", out, re.M)
    assert re.search(r"^<dog> +15 +0\ncat +0 +15$", out, re.M)


def test_several_are_ranked_and_keep_distinct_names(cli):
    arguments = "evaluate", "pets.csv", "more/pets.csv", "more/narrow.csv", "--folds", 2
    arguments += "--method=tami", "--method=simple-mi"
    found = json.loads(cli(*arguments, "--json").out)
    assert [r["dataset"] for r in found["results"][::2]] == ["pets.csv", "more/pets.csv", "narrow"]
    assert sum(found["comparison"]["mean_ranks"].values()) == pytest.approx(3)
    assert "Friedman test over 3 data sets" in cli(*arguments).out


def test_a_report_is_kept_when_repeated_and_never_replaced_unasked(cli, tmp_path):
    arguments = "evaluate", "pets.csv", "--folds", 2, "--report", "report.html"
    cli(*arguments)
    page = (tmp_path / "report.html").read_text()
    assert "&lt;dog&gt;" in page
    assert "holds this result already" in cli(*arguments).err
    refused = cli(*arguments, "--seed", 1, expect=2)
    assert "already holds something else" in refused.err
    assert "folds" not in refused.err, "it is refused before the work"
    assert (tmp_path / "report.html").read_text() == page
    cli(*arguments, "--seed", 1, "--overwrite")
    assert "seed 1" in (tmp_path / "report.html").read_text()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["more", "pets.csv", "report.html"]


def test_a_folds_notice_is_given_once_with_its_origin(cli):
    err = cli("evaluate", "pets.csv", "--folds", 4, "--set", "n_representatives=99").err
    assert re.findall(r"Note: (.*) is capped", err) == ["tami on pets: n_representatives=99"]


def test_test_text_is_read_as_the_training_store_was(cli, tmp_path):
    users, topics = text_bags()
    ingest(users, "train.zarr", labels=topics, hash_width=512, word_ngrams=2)
    rows = [{"bag": f"u{n}", "label": int(topics[n]), "texts": t} for n, t in enumerate(users)]
    write_json_lines(tmp_path / "test.jsonl", rows)
    found = json.loads(cli("evaluate", "train.zarr", "--test", "test.jsonl", "--json").out)
    assert found["results"][0]["accuracy"] > 0.9


def test_the_training_labels_never_reach_a_test_set_with_the_same_ids(cli, tmp_path):
    for name, labels in ("train", PETS), ("test", PETS[::-1]):
        rows = "".join(f"b{number},{label}\n" for number, label in enumerate(labels))
        (tmp_path / f"{name}-labels.csv").write_text(f"bag,kind\n{rows}")
    write_table(tmp_path / "test.csv", BAGS[::-1], PETS[::-1])
    arguments = "evaluate pets.csv --labels train-labels.csv --label-column kind --test test.csv"
    for more in [], ["--test-labels", "test-labels.csv"]:
        found = json.loads(cli(*arguments.split(), *more, "--method=simple-mi", "--json").out)
        assert found["results"][0]["accuracy"] == 1


def test_names_that_would_collide_become_paths(cli, tmp_path):
    (tmp_path / "pets.csv.gz").write_bytes(gzip.compress((tmp_path / "pets.csv").read_bytes()))
    paths = "pets.csv", "pets.csv.gz", ingest("pets.csv", "pets.csv.zarr").store_path.name
    found = json.loads(cli("evaluate", *paths, "--folds", 2, "--json").out)
    assert tuple(result["dataset"] for result in found["results"]) == paths


def test_test_bags_that_were_trained_on_are_pointed_out(cli, tmp_path):
    for name, bags in ("all", BAGS), ("first", BAGS[:20]), ("others", labelled_bags(20, seed=1)[0]):
        ingest(bags, name, labels=Y[: len(bags)])  # Numbered from 0.
    assert "20 test bag(s)" in cli("evaluate", "all", "--test", "first").err
    assert "test bag(s)" not in cli("evaluate", "all", "--test", "others").err
    write_table(tmp_path / "some.csv", BAGS[:9], PETS[:9])
    outcome = cli("evaluate", "pets.csv", "--test", "some.csv", "--json")
    assert "9 test bag(s), such as 'b0'" in outcome.err
    assert json.loads(outcome.out)["results"][0]["roc_auc"] is None, "they are all cats"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("pets.csv --folds 16", "pets: The class '<dog>' has 15 bag(s), too few"),
        ("pets.csv --folds 1", "--folds must be a whole number of at least 2"),
        ("pets.csv --repeats 0", "--repeats must be"),
        ("pets.csv --folds 2 --test pets.csv", "Give one or the other"),
        ("pets.csv --test-labels pets.csv", "Name that with --test"),
        ("pets.csv numbers.csv --set class_weight=cat:2", "tami on numbers: class_weight names"),
        ("pets.csv ./pets.csv", "is given twice"),
        ("pets.csv missing.csv", "missing.csv"),
        ("more", "If its files are several, write more/*"),
        ("pets.csv --report report.pdf", "must end in .html"),
        ("pets.csv --test more/narrow.csv", "lacks 'f3', 'f4'"),
        ("pets.csv --test numbers.csv", "The test set has the class '0'"),
        ("pets.csv --test unlabelled.csv", "No bag of the test set has a label"),
        ("pets.csv unlabelled.csv", "unlabelled: No bag has a label"),
    ],
)
def test_bad_input_is_explained(cli, tmp_path, arguments, message):
    write_table(tmp_path / "numbers.csv", BAGS, Y)
    write_table(tmp_path / "unlabelled.csv", BAGS, [""] * len(BAGS))
    outcome = cli("evaluate", *arguments.split(), expect=2)
    assert message in outcome.err
    assert not outcome.out


def test_info_plots_a_model_and_still_describes_it(cli, tmp_path):
    cli("fit", "pets.csv", "--out", "model", "--keep-text")
    outcome = cli("info", "model", "--plot", "graph.svg", "--json")
    assert json.loads(outcome.out)["representative_ids"][0] in (tmp_path / "graph.svg").read_text()


def test_under_skew_the_figures_are_those_of_the_rare_class(cli):
    bags, y = skewed_bags(200)
    ingest(bags, "rare", labels=np.array(["flagged", "ok"])[y])
    how = "evaluate", "rare", "--method", "simple-mi", "--folds", 2
    (found,) = json.loads(cli(*how, "--json").out)["results"]
    assert (found["positive"], found["ranked_by"]) == ("flagged", "f1")
    assert found["recall"] == pytest.approx(found["confusion"][0][0] / 20)
    assert 0.2 < found["average_precision"] < 0.8
    assert re.search(r"Positive +F1 +Precision +Recall +Average precision", cli(*how).out)

    (named,) = json.loads(cli(*how, "--json", "--set", "positive=ok").out)["results"]
    assert (named["positive"], named["ranked_by"]) == ("ok", "balanced_accuracy")
    assert named["f1"] > 0.9
    assert re.search(r"Positive +Balanced accuracy +F1", cli(*how, "--set", "positive=ok").out)
    for_another = "--json", "--method", "tami", "--set", "tami.positive=ok"
    assert json.loads(cli(*how, *for_another).out)["results"][0]["f1"] == named["f1"]
    clash = "--method", "tami", "--set", "tami.positive=ok", "--set", "simple-mi.positive=flagged"
    assert "Name one class" in cli(*how, *clash, expect=2).err
