"""The examples under storage/ hold the promise that every released format keeps opening."""

import json

import numpy as np
import pytest
import xxhash
import zarr

from tami_dask import ingest, load_model, open_store
from tami_dask.store.manifests import FORMAT_VERSION
from tests.helpers import ROOT, assert_same_bags, dense

V1 = ROOT / "storage/v1"
BAGS = [[[0, 1], [1, 2]], [[0, 2]], [[5, 0], [6, 1], [7, 0]], [[7, 0.5]], [[3, 3]]]
SCORES_WHEN_SAVED = {
    "dense": [-0.999954, -1.065760, 1.000000, 1.183957, -1.207899],
    "sparse": [-0.999671, -0.999779, 0.999725, 0.999725, -0.845129],
}


def test_the_current_version_has_examples():
    assert (ROOT / f"storage/v{FORMAT_VERSION}").is_dir()


@pytest.mark.parametrize("layout", ["dense", "sparse"])
def test_version_1_opens_whole(cli, layout):
    store, model = open_store(V1 / f"{layout}.zarr"), load_model(V1 / f"{layout}.model")
    assert_same_bags(store, BAGS)
    assert store.ids.tolist() == ["007", "NA", "1e5", "zoë", "new"]
    assert store.labels.tolist() == ["cat", "cat", "dog", "dog", None]
    assert store.feature_names == ["x", "y"]
    assert dense(model.method_.representatives_).tolist() == [[6, 1]]
    np.testing.assert_allclose(model.decision_function(store), SCORES_WHEN_SAVED[layout], atol=1e-5)
    for name in f"{layout}.zarr", f"{layout}.model":
        assert "intact" in cli("verify", V1 / name).out


def test_the_same_bags_still_give_the_same_shards(tmp_path):
    fresh = ingest(V1 / "bags.csv", tmp_path, shard_size=100)
    released = open_store(V1 / "dense.zarr")
    assert [s.record.digest for s in fresh.shards] == [s.record.digest for s in released.shards]


def test_plain_zarr_and_the_specification_suffice_to_read_and_check_a_store():
    def json_digest(value):
        text = json.dumps(value, sort_keys=True, separators=(",", ":"))
        return xxhash.xxh3_128_hexdigest(text.encode())

    root = zarr.open_group(V1 / "dense.zarr", mode="r")
    manifest = dict(root.attrs["tami_dask"])
    assert manifest.pop("digest") == json_digest(manifest)
    bags = []
    for entry in manifest["shards"]:
        shard = root[entry["path"]]
        assert json_digest(shard.attrs["tami_dask"]) == entry["digest"]
        for name, description in shard.attrs["tami_dask"]["arrays"].items():
            values = shard[name][...]
            if description["dtype"] == "str":
                values = b"".join(text.encode() + b"\xff" for text in values)
            assert xxhash.xxh3_128_hexdigest(bytes(values)) == description["digest"]
        bags += np.split(shard["instances"][...], shard["offsets"][1:-1])
    assert [bag.tolist() for bag in bags] == BAGS
