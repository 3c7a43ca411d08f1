from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tami_dask import BagClassifier, InputError, Notice, SimpleMI, ingest, open_store, read_bags
from tami_dask.engine.engine import Engine
from tests.helpers import texts_by_id

ROWS = "a,0,7,1.5\nb,1,8,2.5\nc,1,7,3.5\na,0,7,0.5\n"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(text, name="x.csv"):
    Path(name).write_text(text)
    return name


def slides(column="patient"):
    return write(f"bag,label,{column},x\n{ROWS}")


def groups_in(source, **options):
    groups = read_bags(source, **options)[0].groups
    return groups if groups is None else groups.tolist()


@pytest.mark.parametrize("name", ["patient", "Patient ID", "case_id", "SUBJECT", "subjectId"])
def test_groups_are_found_by_name_and_are_no_feature(name):
    corpus, _ = read_bags(slides(name))
    assert (corpus.groups.tolist(), corpus.feature_names) == (["7", "8", "7"], ["x"])
    assert corpus[[2, 1]].groups.tolist() == ["7", "8"]


def test_groups_in_other_tables_and_in_folders():
    table = pd.read_csv(slides())
    table.to_parquet("x.parquet")
    table.to_json("x.jsonl", orient="records", lines=True)
    table.to_parquet("parts", partition_cols=["patient"])
    assert groups_in("x.parquet") == groups_in("x.jsonl") == ["7", "8", "7"]
    assert groups_in("parts") == ["7", "7", "8"]


def test_options_name_the_column_or_say_that_there_is_none(cli):
    assert groups_in(slides("site"), group_column="site") == ["7", "8", "7"]
    assert groups_in(slides(), exclude_columns="patient") == ["7", "8", "7"]
    assert groups_in(slides(), keep_columns="patient") is None
    with pytest.warns(Notice, match="left out 'patient'"):
        assert groups_in(slides(), group_column="none") is None
    with pytest.raises(InputError, match="no column named 'site'"):
        read_bags(slides(), group_column="site")
    assert "groups from 'patient'" in cli("ingest", slides(), "--out", "store").err
    assert '"groups": true' in cli("info", "store", "--json").out
    assert '"groups": false' in cli("info", "store", "--json", "--group-column", "none").out
    assert "no column 'site'" in cli("info", "store", "--group-column", "site", expect=2).err


def test_the_bag_column_is_no_group_and_a_patient_goes_before_a_case():
    table = write("patient,x\na,1\nb,2")
    assert groups_in(table, bag_column="patient") is None
    assert groups_in(table, bag_column="patient", group_column="patient") is None
    with pytest.warns(Notice, match="left out 'case_id'"):
        assert groups_in(write("bag,case_id,patient,x\na,1,p,1\nb,2,p,2")) == ["p", "p"]


def test_a_bag_whose_rows_disagree():
    table = write("bag,patient,x\na,p,1\nb,,1\nb,7.0,1\nb,7,1\nc,r,1\nc,r,1\na,q,1")
    with pytest.raises(InputError, match="line 8: bag 'a' is in the group 'p' earlier and 'q'"):
        read_bags(table, group_column="patient")
    with pytest.warns(Notice, match="1 bag.*'a'.*group of its first row"):
        assert groups_in(table) == ["p", "7", "r"]


def test_a_column_that_describes_instances_gives_no_groups():
    assert groups_in(write("bag,subject,text\na,Tea at 5,one\na,Re: tea,two\nb,news,three")) is None
    table = write("bag,subject,text\nb,n3,three\na,n1,one\na,n2,two")
    with pytest.warns(Notice, match="'subject' differs.*gives no groups"):
        store = ingest(table, "store", shard_size=1)
    assert (store.groups, texts_by_id(store)) == (None, {"b": ["three"], "a": ["one", "two"]})
    with pytest.warns(Notice, match="gives no groups"):
        assert groups_in(table, labels=write("bag,label,patient\na,0,p\nb,1,", "y.csv")) == [
            "",
            "p",
        ]


@pytest.mark.parametrize(
    ("table", "options", "groups"),
    [
        ("case_id,slide_id,label\np,b,1\nq,a,0", {}, ["q", "p"]),
        ("patient,slide,label\np,b,1\nq,a,0", {}, ["q", "p"]),
        ("slide_id,subject,grade\nb,p,1\na,,0", {}, ["", "p"]),
        ("bag,site,patient,label\nb,s,p,1\na,t,q,0", {"group_column": "site"}, ["t", "s"]),
        ("case_id,slide_id,label\np,b,1\nq,a,0", {"group_column": "none"}, None),
        ("patient,label\nb,1\na,0", {}, None),
    ],
)
def test_groups_from_the_label_table(table, options, groups):
    data, labels = write("bag,x\na,1\nb,2"), write(table, "y.csv")
    assert read_bags(data, labels=labels, **options)[1].tolist() == [0, 1]
    assert groups_in(data, labels=labels, **options) == groups


def test_a_named_column_is_in_the_data_or_in_the_label_table():
    data, labels = write("bag,site,x\na,5,1\nb,6,2"), write("bag,label\na,0\nb,1", "y.csv")
    assert groups_in(data, labels=labels, group_column="site") == ["5", "6"]
    with pytest.raises(InputError, match=r"no column 'ward' in x\.csv or .*y\.csv"):
        read_bags(data, labels=labels, group_column="ward")


def test_groups_survive_appending_merging_and_new_labels():
    ingest([[[1.0]]], "store", ids=["z"])
    store = ingest(slides(), "store", append=True)
    expected = ["", "7", "8", "7"]
    assert (
        np.concatenate(list(Engine().map_column(None, list, store, "groups"))).tolist() == expected
    )
    assert store.between(0, 4).load().columns["groups"].tolist() == expected
    ingest([[[2.0]]], "other", ids=["y"], groups=[9])
    assert ingest(["store", "other"], "both").groups.tolist() == [*expected, "9"]
    assert groups_in("store", labels=write("bag,label\nz,0\na,1\nb,0\nc,0", "y.csv")) == expected
    assert groups_in(open_store("store")[1:]) == expected[1:]
    table = write("bag,label,patient\nz,0,\na,1,7\nb,0,\nc,0,6", "y.csv")
    with pytest.warns(Notice, match=r"puts 1 bag\(s\) in other groups"):
        assert groups_in("store", labels=table) == ["", "7", "8", "6"]


def test_a_model_knows_its_column_of_groups_whether_or_not_new_data_has_it(cli):
    BagClassifier(SimpleMI()).fit(ingest(slides("site"), "store", group_column="site")).save("m")
    expected = cli("predict", "m", "store").out
    assert cli("predict", "m", slides("site")).out == expected
    without = write("bag,x\na,1.5\na,0.5\nb,2.5\nc,3.5")
    assert cli("predict", "m", without, "--group-column", "site").out == expected


def test_a_store_that_has_such_a_column_as_a_feature_keeps_it():
    ingest([[[1, 2]]], "store", ids=["z"], feature_names=["patient", "x"])
    assert read_bags(["store", slides()])[0][2].tolist() == [[8, 2.5]]
    store = ingest(slides(), "store", append=True)
    assert (store[2].tolist(), store.groups) == ([[8, 2.5]], None)
