import csv
import io

import pandas as pd

from tami_dask import TAMI, BagClassifier, SimpleMI, ingest, read_bags

ESCAPED = {
    "=1+1": "'=1+1",
    "@name": "'@name",
    "-1+cmd": "'-1+cmd",
    "+A1": "'+A1",
    "  =A1": "'  =A1",
    "\t=A1": "'\t'=A1",
    "\uff1dA1": "'\uff1dA1",
    "x;=A1": "x;'=A1",
    'x\n"=A1': "x\n'\"=A1",
    **{exact: exact for exact in ("-1", "+1.5e3", "a-b", "me@home", "'=A1")},
}


def test_only_a_csv_file_is_escaped_and_only_where_it_could_run(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bags = [[[index % 2, 1]] for index in range(len(ESCAPED))]
    store = ingest(bags, "store", ids=list(ESCAPED), labels=["-1", "=yes"] * (len(bags) // 2))
    BagClassifier(TAMI(1)).fit(store).save("model")
    printed = cli("predict", "model", "store")
    assert [row["bag"] for row in printed.rows] == list(ESCAPED)

    assert "in 16 cell(s)" in cli("predict", "model", "store", "--out", "safe.csv").err
    safe = list(csv.DictReader(io.StringIO((tmp_path / "safe.csv").read_text())))
    assert [row["bag"] for row in safe] == list(ESCAPED.values())
    assert {row["prediction"] for row in safe} == {"-1", "'=yes"}
    assert [row["score"] for row in safe] == [row["score"] for row in printed.rows]

    assert "Note" not in cli("predict", "model", "store", "--out", "raw.csv", "--raw").err
    assert (tmp_path / "raw.csv").read_text() == printed.out
    cli("predict", "model", "store", "--out", "p.parquet")
    assert pd.read_parquet("p.parquet")["bag"].tolist() == list(ESCAPED)


def test_a_csv_result_comes_back_as_a_label_table(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ids = [bag for bag in ESCAPED if bag != "'=A1"] + ["'tis", "'@real", "a;'b"]
    labels = ["-ve", "+ve;@x"] * (len(ids) // 2)
    store = ingest([[[n % 2, 1]] for n in range(len(ids))], "store", ids=ids, labels=labels)
    BagClassifier(SimpleMI()).fit(store).save("model")
    cli("predict", "model", "store", "--out", "p.csv")
    assert read_bags("store", labels="p.csv")[1].tolist() == labels
