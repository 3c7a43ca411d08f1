import bz2
import gzip

import pyarrow as pa
import pytest

from tami_dask import InputError
from tami_dask.io.formats import text_files
from tami_dask.io.formats.text_files import zstd
from tests.io.formats.clean_table import CLEAN, assert_is_the_clean_table


@pytest.mark.parametrize(
    ("suffix", "pack"),
    [("gz", gzip.compress), ("bz2", bz2.compress), ("zst", lambda b: pa.compress(b, "zstd", True))],
)
def test_compressed_files(read, suffix, pack):
    packed = pack(CLEAN[:20].encode()) + pack(CLEAN[20:].encode())
    assert_is_the_clean_table(read(packed, f"table.csv.{suffix}"))
    with pytest.raises(InputError, match="cannot be read to its end"):
        read(packed[:-6], f"table.csv.{suffix}")


def test_zstd_with_a_long_window_and_a_leading_skippable_frame(read):
    packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 28})
    packed = packer.compress(CLEAN.encode()) + packer.flush()
    assert_is_the_clean_table(read(b"\x50\x2a\x4d\x18\0\0\0\0" + packed, "table.csv.zst"))


def test_another_encoding_by_name(read):
    assert read("bag,x\nZoë €,1".encode("cp1252"), encoding="cp1252").ids.tolist() == ["Zoë €"]
    assert_is_the_clean_table(read(CLEAN.encode("utf-16-le"), encoding="utf-16-le"))
    with pytest.raises(InputError, match="--encoding klingon is unknown"):
        read(CLEAN, encoding="klingon")


def test_a_damaged_bzip2_member_is_not_taken_for_the_end_of_the_file(read):
    first, rest = CLEAN.encode().split(b"NA")
    second = bytearray(bz2.compress(b"NA" + rest))
    second[10] ^= 1  # In the block's checksum.
    with pytest.raises(InputError, match="cannot be read to its end"):
        read(bz2.compress(first) + second, "table.csv.bz2")


@pytest.mark.parametrize(("name", "pack"), [("table.csv", gzip.compress), ("table.csv.gz", bytes)])
def test_the_content_tells_the_compression_whatever_the_name(read, name, pack):
    assert_is_the_clean_table(read(pack(CLEAN.encode()), name))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32", "shift_jis"])
def test_characters_are_decoded_across_chunks(read, monkeypatch, encoding):
    monkeypatch.setattr(text_files, "CHUNK_BYTES", 3)
    text = "x,bag\n1,日本\n2,語"
    assert read(text.encode(encoding), encoding=encoding).ids.tolist() == ["日本", "語"]
    with pytest.raises(InputError, match=f"is not {encoding} text"):
        read(text.encode(encoding)[:-1], encoding=encoding)
