import h5py
import numpy as np
import pytest

from tami_dask import InputError, Notice, read_bags
from tests.helpers import assert_same_bags

BAG = np.array([[1.5, 2, 3], [4, 5, 6]])
COORDS = np.array([[0.0, 256], [256, 256]])


def save_hdf5(path, **datasets):
    with h5py.File(path, "w") as file:
        file.update(datasets)
    return path


@pytest.mark.parametrize("name", ["features", "feats", "embeddings"])
def test_each_file_is_a_bag_named_after_it(tmp_path, name):
    slide = save_hdf5(tmp_path / "slide.1.h5", coords=COORDS, **{name: BAG.astype(np.float16)})
    np.save(tmp_path / "007.npy", np.asfortranarray(-BAG, dtype=">f4"))
    corpus, y = read_bags([slide, tmp_path / "007.npy"])
    assert_same_bags(corpus, [BAG, -BAG])
    assert (corpus.ids.tolist(), y) == (["slide.1", "007"], None)


@pytest.mark.parametrize(
    ("datasets", "message"),
    [
        ({"uni/tiles": BAG, "coords": COORDS, "ids": [1, 2]}, "read 'uni/tiles'"),
        ({"features": BAG, "feats": -BAG}, "left out 'feats'"),
    ],
)
def test_a_choice_of_dataset_is_told(tmp_path, datasets, message):
    with pytest.warns(Notice, match=message):
        assert_same_bags(read_bags(save_hdf5(tmp_path / "x.hdf5", **datasets))[0], [BAG])


@pytest.mark.parametrize(
    "datasets", [{"coords": COORDS}, {"a": BAG, "b": BAG}, {"counts": BAG.astype(int)}]
)
def test_datasets_are_listed_if_none_stands_out(tmp_path, datasets):
    with pytest.raises(InputError, match=f"holds {', '.join(map(repr, datasets))}, but none"):
        read_bags(save_hdf5(tmp_path / "x.h5", **datasets))


@pytest.mark.parametrize(
    ("bag", "message"),
    [
        (BAG[0], r"has shape \(3,\)"),
        (BAG[None], r"has shape \(1, 2, 3\)"),
        (BAG[:0], "is empty"),
        (BAG * 1j, "not real numbers"),
        (np.where(BAG == 5, np.nan, BAG), "row 2: bag 'x', column 1 is NaN"),
        (np.zeros((1_000_001, 1), dtype=np.uint8), "1,000,001 instances"),
    ],
)
def test_what_is_no_bag(tmp_path, bag, message):
    np.save(tmp_path / "x.npy", bag)
    for path in (tmp_path / "x.npy", save_hdf5(tmp_path / "x.h5", features=bag)):
        with pytest.raises(InputError, match=f"{path.name}.*{message}"):
            read_bags(path)


@pytest.mark.parametrize(
    ("shape", "message"), [((10**6, 10**6), "3,725.3 GiB"), ((2, 3), "never written")]
)
def test_a_dataset_is_judged_before_it_is_read(tmp_path, shape, message):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("features", shape, "f4", chunks=True)
    with pytest.raises(InputError, match=message):
        read_bags(tmp_path / "x.h5")


def test_a_pickle_is_not_loaded(tmp_path):
    np.save(tmp_path / "x.npy", BAG.astype(object))
    with pytest.raises(InputError, match="Python objects"):
        read_bags(tmp_path / "x.npy")


def test_arrays_saved_one_after_another_are_refused(tmp_path):
    with (tmp_path / "x.npy").open("wb") as file:
        np.save(file, BAG)
        np.save(file, BAG)
    with pytest.raises(InputError, match="goes on after its first array"):
        read_bags(tmp_path / "x.npy")


@pytest.mark.parametrize("kept", [0, 20, -1])
def test_a_file_cut_short(tmp_path, kept):
    np.save(tmp_path / "x.npy", BAG)
    for path in (tmp_path / "x.npy", save_hdf5(tmp_path / "x.h5", features=BAG)):
        path.write_bytes(path.read_bytes()[:kept])
        with pytest.raises(InputError, match=f"{path.name} cannot be read"):
            read_bags(path)


def test_published_counts(real_data):
    corpus, y = read_bags(sorted(real_data.glob("formats/C3L-*.h5")))
    assert (corpus.ids.tolist(), y) == (["C3L-01663-21", "C3L-03262-22"], None)
    assert np.vstack(list(corpus)).shape == (489, 1024)
