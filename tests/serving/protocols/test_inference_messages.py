import json
import random
import struct

import pytest

from pixelrail.serving.protocols.inference_messages import parse_request


def build_request(files, **fields):
    """Return the JSON and the binary data, as the binary tensor extension specifies them."""
    binary = b"".join(struct.pack("<I", len(file)) + file for file in files)
    image = {"name": "image", "datatype": "BYTES", "shape": [len(files)]}
    image |= {"parameters": {"binary_data_size": len(binary)}} | fields
    return json.dumps({"inputs": [image]}).encode(), binary


@pytest.mark.parametrize("seed", range(20))
def test_parse_request_accepts_only_consistent_lengths(seed):
    rng = random.Random(seed)
    files = [rng.randbytes(rng.choice([0, 1, 4, 90])) for _ in range(rng.randint(1, 6))]
    header, binary = build_request(files)
    assert parse_request(header + binary, str(len(header)))[0] == files

    def declare_size(data, **fields):
        return build_request(files, parameters={"binary_data_size": len(data)}, **fields)[0], data

    last_prefix = len(binary) - len(files[-1]) - 4
    lengths = (len(files[-1]) + rng.randint(1, 9), 2**31, 2**32 - 1)
    sizes = (-1, -len(binary), len(binary) - 1, len(binary) + 1, 2**64, 1.5, None)
    shapes = ([len(files) + 1], [len(files) - 1], [-1], [2**62], [len(files), 2], [], [1, 1, 1])
    invalid = [
        *((header, binary[:size]) for size in range(len(binary))),
        *(declare_size(binary[:size]) for size in range(len(binary))),
        *(declare_size(binary + bytes(size)) for size in (1, 4, 5)),
        *((header, binary[:last_prefix] + struct.pack("<I", n) + files[-1]) for n in lengths),
        *(build_request(files, parameters={"binary_data_size": size}) for size in sizes),
        *(build_request(files, shape=shape) for shape in shapes),
    ]
    for text, data in invalid:
        with pytest.raises(ValueError, match=r"binary_data_size|shape|`image`"):
            parse_request(text + data, str(len(text)))
    wrong_lengths = (len(header) - 1, len(header) + 1, len(header + binary) + 1, -1, "9" * 5000)
    for length in (*map(str, wrong_lengths), "", "1e2", "\xb2", None):
        with pytest.raises(ValueError, match=r"Content-Length|JSON"):
            parse_request(header + binary, length)


@pytest.mark.parametrize("data", [["YQ==", "Yg=="], [["YQ=="], ["Yg=="]]])
def test_parse_request_decodes_flat_and_nested_base64(data):
    header, _ = build_request([], shape=[2, 1], data=data, parameters={})
    assert parse_request(header, None)[0] == [b"a", b"b"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"name": "pixels"}, "inputs.0.name"),
        ({"datatype": "FP32"}, "BYTES"),
        ({"data": ["/etc/image.jpg"]}, "base64"),
        ({"data": ["YQ==", "Yg=="]}, "2 elements"),
        ({"parameters": {"binary_data_size": 0}}, "either data or"),
    ],
)
def test_parse_request_names_invalid_field(fields, message):
    header, _ = build_request([], **{"shape": [1], "data": ["YQ=="], "parameters": {}} | fields)
    with pytest.raises(ValueError, match=message):
        parse_request(header, None)


def test_parse_request_rejects_deeply_nested_json():
    with pytest.raises(ValueError, match="JSON"):
        parse_request(b'{"inputs":' + b"[" * 100_000, None)
