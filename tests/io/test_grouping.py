import gzip
import json

import numpy as np
import pytest
from scipy.io import savemat

from tami_dask import InputError, Notice, ingest, open_store, read_bags
from tami_dask.engine.clusters import current_executor
from tami_dask.engine.engine import Engine
from tami_dask.engine.executors import InProcess
from tami_dask.engine.scratch import Scratch
from tami_dask.io import census, runs
from tami_dask.io.destinations import load_source, write_source
from tami_dask.io.files import Files
from tami_dask.io.formats import text_files
from tami_dask.io.formats.batches import ReadOptions
from tami_dask.io.layout import Layout
from tami_dask.store.bag_store import BagStore
from tami_dask.store.publishing import Destination
from tests.helpers import assert_same_bags, texts_by_id, write_json_lines

BAG_OF_ROW = np.random.default_rng(0).integers(12, size=120).tolist()
ROWS = [{"bag": bag, "label": bag % 2, "text": f"post {n}"} for n, bag in enumerate(BAG_OF_ROW)]
GROUPED = sorted(ROWS, key=lambda row: BAG_OF_ROW.index(row["bag"]))


def write(paths, out, executor, **options):
    """With blocks so small that every file has several."""
    layout, scratch = Layout(shard_bytes=1700), out.with_suffix(".work")
    scratch.mkdir()
    engine = Engine(executor, Scratch(scratch), block_bytes=1500)
    write_source(
        Files(paths, ReadOptions(**options), layout), Destination(out, "store"), layout, engine
    )
    store = BagStore.open(out)
    assert len(list(scratch.iterdir())) == len(store.shards), "used-up blocks should go at once"
    return store


@pytest.mark.slow
def test_dasks_shuffle_gives_the_store_of_grouped_rows(tmp_path, client):
    grouped = write([write_json_lines(tmp_path / "g.jsonl", GROUPED)], tmp_path / "g", InProcess())
    paths = [write_json_lines(tmp_path / "a.jsonl", ROWS[:80]), tmp_path / "b.jsonl.gz"]
    paths[1].write_bytes(gzip.compress("\n".join(["oops", *map(json.dumps, ROWS[80:])]).encode()))
    for name, executor in ("here", InProcess()), ("there", current_executor()):
        with pytest.warns(Notice, match=r"Skipped 1 bad row.*b\.jsonl\.gz, line 1"):
            store = write(paths, tmp_path / name, executor, skip_bad_rows=True)
        assert store.digest == grouped.digest
    assert len(grouped.shards) > 2
    prefixes = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.task_prefixes))
    assert any("shuffle" in prefix for prefix in prefixes)
    expected = {str(b): [row["text"] for row in ROWS if row["bag"] == b] for b in BAG_OF_ROW}
    assert list(texts_by_id(open_store(store.path)).items()) == list(expected.items())

    write_json_lines(paths[0], [*ROWS[:80], {**ROWS[0], "label": 7}])
    with pytest.raises(InputError, match=r"a\.jsonl, line 81: .* conflicting labels"):
        write(paths[:1], tmp_path / "bad", current_executor())
    assert not (tmp_path / "bad").exists()


def test_grouped_rows_are_not_shuffled_though_bags_span_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(text_files, "CHUNK_BYTES", 500)
    monkeypatch.delattr(InProcess, "shuffle")
    files = Files([write_json_lines(tmp_path / "g.jsonl", GROUPED)], ReadOptions(), Layout())
    corpus = load_source(files, Layout(), Engine(block_bytes=100))
    assert [text for texts in texts_by_id(corpus).values() for text in texts] == [
        row["text"] for row in GROUPED
    ]


@pytest.mark.parametrize("block_bytes", [100, 10**6])
def test_too_large_a_bag_is_refused_before_any_shuffle(tmp_path, monkeypatch, block_bytes):
    for module in census, runs:
        monkeypatch.setattr(module, "MOST_INSTANCES_PER_BAG", 50)
    monkeypatch.delattr(InProcess, "shuffle")
    path = write_json_lines(tmp_path / "a.jsonl", ROWS)
    files = Files([path], ReadOptions(bag_column="label"), Layout())
    with pytest.raises(InputError, match=r"bag '\d' is too large.*--bag-column"):
        load_source(files, Layout(), Engine(block_bytes=block_bytes))


def test_named_files_line_up_with_each_other_after_an_unnamed_one(tmp_path):
    np.save(tmp_path / "1.npy", [[1, 2]])
    (tmp_path / "2.csv").write_text("bag,x,y\nb,3,4")
    (tmp_path / "3.csv").write_text("bag,y,x\nc,6,5")
    assert_same_bags(read_bags(tmp_path)[0], [[[1, 2]], [[3, 4]], [[5, 6]]])


def test_sparse_files_are_as_wide_as_the_widest_or_the_model(tmp_path, cli):
    (tmp_path / "1.svm").write_text("0:a:1 1:1")
    (tmp_path / "2.svm").write_text("0:b:0 3:2")
    (tmp_path / "3.svm").write_text("0:c:0 2:3")
    for sparse in True, False:
        corpus, _ = read_bags(tmp_path, sparse=sparse)
        assert_same_bags(corpus, [[[1, 0, 0]], [[0, 0, 2]], [[0, 3, 0]]])
    cli("fit", tmp_path / "*.svm", "--out", tmp_path / "model")
    whole = cli("predict", tmp_path / "model", tmp_path).rows
    assert cli("predict", tmp_path / "model", tmp_path / "1.svm").rows == whole[:1]


def test_bags_without_ids_are_numbered_through_all_files(tmp_path):
    cells = np.empty((1, 2), dtype=object)
    cells[0, 0], cells[0, 1] = np.eye(2), 1
    for name in "ab":
        savemat(tmp_path / f"{name}.mat", {"data": cells})
    assert ingest(tmp_path, tmp_path / "s", keep_last_column=True).ids.tolist() == ["0", "1"]
