"""Two decoders serve zarr stores. Whichever is used, the values are those that zarr gives."""

import numcodecs
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from zarr.codecs import BloscCodec, GzipCodec, TransposeCodec, ZstdCodec

from daskcluster.storage.zarr_arrays import ZarrArray

LAYOUTS = [
    {},
    {"compressors": None},
    {"compressors": BloscCodec(cname="zstd", shuffle="bitshuffle")},
    {"compressors": [GzipCodec(), ZstdCodec(checksum=True)]},
    {"filters": TransposeCodec(order=(1, 0))},
    {"chunk_key_encoding": {"name": "v2", "separator": "."}},
    {"shards": (28, 40)},
    {"zarr_format": 2},
    {"zarr_format": 2, "order": "F"},
    {"zarr_format": 2, "fill_value": None},
    {"zarr_format": 2, "compressors": numcodecs.Blosc(), "chunk_key_encoding": {"name": "v2", "separator": "/"}},
    {"zarr_format": 2, "compressors": numcodecs.Blosc(shuffle=numcodecs.Blosc.AUTOSHUFFLE)},
    {"zarr_format": 2, "compressors": numcodecs.Zlib()},
    {"zarr_format": 2, "compressors": numcodecs.LZ4()},
    {"zarr_format": 2, "compressors": numcodecs.LZMA(), "filters": [numcodecs.Shuffle(1)]},
    {"zarr_format": 2, "filters": [numcodecs.Fletcher32()]},
]


def spans(length):
    return st.integers(0, length - 1).flatmap(lambda a: st.integers(a + 1, length).map(lambda b: slice(a, b)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("layout", LAYOUTS, ids=range(len(LAYOUTS)))
@settings(max_examples=12)
@given(st.sampled_from(["<f4", ">f4", "f2", "f8", "u1", ">i2", "i8", "?"]), spans(50), spans(40), st.booleans())
def test_reads_agree_with_zarr(tmp_path, layout, dtype, rows, columns, wide):
    options = {"fill_value": 1, "chunks": (7, 40 if wide else 20), "overwrite": True} | layout
    array = zarr.create_array(tmp_path / "a.zarr", shape=(50, 40), dtype=dtype, **options)
    array[:30] = np.random.default_rng(0).integers(0, 100, (30, 40))  # the rest is never written
    assert_array_equal(ZarrArray.of(array).read((rows, columns)), array[rows, columns])


def test_the_callers_settings_are_left_alone(write):
    array = ZarrArray.of(zarr.open_array(write(np.ones((9, 30)), (3, 30))))
    assert array.by_zarrs
    assert array.read((slice(0, 9), slice(0, 30))).all()
    assert "zarrs" not in zarr.config.get("codec_pipeline.path")


@pytest.mark.parametrize("layout", [LAYOUTS[i] for i in (0, 1, 2, 6, 7, 10)])
@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.99])
def test_a_truncated_chunk_is_an_error(tmp_path, layout, kept):
    values = np.random.default_rng(0).normal(size=(28, 40))
    array = zarr.create_array(tmp_path / "a.zarr", data=values, chunks=(28, 40), **layout)
    chunk = max((path for path in (tmp_path / "a.zarr").rglob("*0") if path.is_file()), key=str)
    chunk.write_bytes(chunk.read_bytes()[: int(kept * chunk.stat().st_size)])
    with pytest.raises(OSError, match="damaged chunk"):
        ZarrArray.of(array).read((slice(0, 28), slice(0, 40)))
