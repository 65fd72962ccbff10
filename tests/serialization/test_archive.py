import io
import json
import random
import tracemalloc
import zipfile

import numpy as np
import pytest

from streamsel import Selector
from streamsel.errors import CorruptStateError, UnsupportedFormatError
from streamsel.serialization import archive
from tests.support.streams import generate_topical_texts, get_counts


def test_unpack_truncated_or_overwritten():
    selector = Selector()
    selector.learn_many(*generate_topical_texts(5, classes=2))
    original = archive.pack_archive("selector", {"selector": selector.to_state()})
    corrupted = [original[:size] for size in range(0, len(original), 211)]
    corrupted += [
        original[:index] + bytes([original[index] ^ 0x55]) + original[index + 1 :]
        for index in range(0, len(original), 13)
    ]
    error_count = 0
    for data in corrupted:
        try:
            state = archive.unpack_archive("selector", data)["selector"]
        except CorruptStateError:
            error_count += 1
        else:
            assert get_counts(Selector.from_state(state)) == get_counts(selector)
    assert error_count > len(corrupted) / 2


def test_unpack_newer_format(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(archive, "FORMAT", 3)
        data = archive.pack_archive("selector", {})
    with pytest.raises(UnsupportedFormatError, match=r"format 3.*upgrade"):
        archive.unpack_archive("selector", data)


def build_archive(state, members=(), compression=zipfile.ZIP_STORED):
    """Return an archive with valid checksums around any content."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as output:
        output.writestr("state.json", f'{{"format": 2, "kind": "test", "state": {{"x": {state}}}}}')
        for name, data in dict(members).items():
            output.writestr(name, data)
    return buffer.getvalue()


def build_array_archive(header, data=b"", reference_count=1):
    encoded = header.encode() + b"\n"
    member = b"\x93NUMPY\x01\x00" + len(encoded).to_bytes(2, "little") + encoded + data
    return build_archive(json.dumps([{"$array": "0.npy"}] * reference_count), {"0.npy": member})


def format_header(dtype, shape):
    return repr({"descr": dtype, "fortran_order": False, "shape": shape})


INVALID_ARCHIVES = {
    "compressed": lambda: build_archive("0" + " " * 2**24, compression=zipfile.ZIP_DEFLATED),
    "deep_json": lambda: build_archive("[" * 100_000 + "]" * 100_000),
    "deep_header": lambda: build_array_archive("(" * 4000 + ")" * 4000),
    "huge_shape": lambda: build_array_archive(format_header("<f8", (2**28,)), bytes(8)),
    "huge_item": lambda: build_array_archive(format_header("|V1000000000", (1,)), bytes(8)),
    "huge_empty_shape": lambda: build_array_archive(format_header("<f8", (2**40, 0))),
    "empty_items": lambda: build_array_archive(format_header("|V0", (2**40,))),
    "negative_shape": lambda: build_array_archive(format_header("<f8", (-1, -1)), bytes(8)),
    "objects": lambda: build_array_archive(format_header("|O", (1,)), bytes(8)),
    "repeated_reference": lambda: build_array_archive(
        format_header("|u1", (2**17,)), bytes(2**17), 1000
    ),
}


@pytest.mark.parametrize("name", INVALID_ARCHIVES)
def test_unpack_invalid_archive_with_bounded_memory(name):
    data = INVALID_ARCHIVES[name]()
    tracemalloc.start()
    try:
        with pytest.raises(CorruptStateError):
            archive.unpack_archive("test", data)
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()


@pytest.mark.filterwarnings("ignore")  # NumPy and Python warn about some mutated headers.
def test_unpack_mutated_bytes(fuzz_iterations):
    rng = random.Random(0)
    header = format_header([("count", "<f8"), ("ids", "<i4", (2,))], (3, 1)).encode()
    original = build_array_archive(header.decode(), bytes(48))
    error_count = 0
    for iteration in range(fuzz_iterations):
        # A mutation of the whole archive rarely passes the checksum, so mutate the header too.
        is_header = iteration % 2
        data = bytearray(header if is_header else original)
        for _ in range(rng.randint(1, 3)):
            start, alphabet = rng.randrange(len(data)), header if is_header else range(256)
            data[start : start + rng.randrange(4)] = rng.choices(alphabet, k=rng.randrange(4))
        try:
            archive.unpack_archive(
                "test", build_array_archive(data.decode(), bytes(48)) if is_header else bytes(data)
            )
        except CorruptStateError:
            error_count += 1
    assert fuzz_iterations / 2 < error_count < fuzz_iterations


def test_pack_round_trip():
    arrays = [
        np.zeros((0, 3)),
        np.arange(6).reshape(2, 3).T,
        np.ones(2, [("a", "u1"), ("b", "f8")]),
    ]
    restored = archive.unpack_archive("test", archive.pack_archive("test", {"x": arrays}))["x"]
    for actual, expected in zip(restored, arrays, strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
        assert actual.flags.writeable
