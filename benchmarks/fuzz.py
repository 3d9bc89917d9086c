"""Mutate valid inputs of the annotation, tensor and image parsers, and report the failures.

A failure is an exception other than the parser's own error type, or a slow input. The inputs
depend only on `--seed`. After a crash of the process, `last-input/` has the cause.
"""

import argparse
import contextlib
import faulthandler
import itertools
import random
import re
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from benchmarks import fuzz_samples
from benchmarks.fuzz_samples import Sample
from pixelrail.data.audit.inspection import validate_row
from pixelrail.data.codecs import png
from pixelrail.data.images.decoding import decode_pixels
from pixelrail.data.images.validation import validate_image
from pixelrail.data.masks.class_indices import inspect_mask
from pixelrail.data.masks.stripping import strip_mask
from pixelrail.data.sources.discovery import open_source
from pixelrail.modules.tasks.registry import list_target_formats
from pixelrail.runtime.native_logs import discard_native_logs
from pixelrail.schema.config.sections import Config, DataConfig, Limits
from pixelrail.schema.errors import PixelrailError
from pixelrail.schema.records.preprocessing import FULL_COLOR_MANAGEMENT, PreprocessingSpec
from pixelrail.serving.protocols.inference_messages import encode_outputs, parse_request

TIMEOUT_SECONDS = 3  # of CPU time, per input
NATIVE_TIMEOUT_SECONDS = 60  # a signal cannot interrupt native code, so this ends the process
LIMITS = Limits(megapixels=2)  # a valid image at the default limit takes seconds
SPEC = PreprocessingSpec(resize=16, **FULL_COLOR_MANAGEMENT)
# A number, a string, an XML element's text, a word, or an innermost list or mapping.
TOKEN_PATTERNS = (rb"[\d.]+", rb'"[^"]*"', rb"(?<=>)[^<]+", rb"\w+", rb"\[[^][]*]|\{[^{}]*}")
TOKENS = [
    *b'0 -1 1 2 0.5 255 65536 999999999 4294967296 1e308 1e-320 NaN Infinity null true ""'.split(),
    *rb'"0" "-1" "1e9" "nan" "\u0000" "\ud800" "../a.png" [] [[]] [null] [0] {} {"a":1}'.split(),
    *(b"", b" ", b"\0", b"\xff", b"\n", b"\r", b'"', "²".encode(), b"9" * 5000, b"[" * 5000),
]
INTEGERS = (0, 1, 2, 3, 5, 8, 16, 127, 128, 255, 1000, 0x7FFF, 0xFFFF, 0x7FFFFFFF, 0xFFFFFFFF)


class InputTimeout(BaseException):
    """Not an `Exception`, which the decoders would report as a corrupt file."""


def parse_annotations(directory: Path) -> None:
    (directory / "a.png").write_bytes(fuzz_samples.IMAGE)
    for task in ("auto", "detect", "segment"):
        config = Config(data=DataConfig(path=str(directory)), task=task)
        with contextlib.suppress(PixelrailError):
            source = open_source(config, list_target_formats())
            source.compute_fingerprint()
            for row in source.read_rows():
                with contextlib.suppress(PixelrailError):
                    validate_row(row, source.targets, LIMITS)


def parse_tensors(directory: Path) -> None:
    header, binary = ((directory / name).read_bytes() for name in ("request.json", "tensor.bin"))
    tensors = {"labels": np.array([["a"]], object), "scores": np.ones((1, 1), np.float32)}
    for header_length in (str(len(header)), str(len(binary)), "0", None):
        with contextlib.suppress(ValueError):  # the gateway's 400
            encode_outputs(parse_request(header + binary, header_length)[1], tensors)


def parse_image(directory: Path) -> None:
    """Read the file as an image, and as its own mask."""
    content = (directory / "image.bin").read_bytes()
    image = validate_image(fuzz_samples.IMAGE, LIMITS)
    with contextlib.suppress(PixelrailError):
        image = validate_image(content, LIMITS)
        decode_pixels(image.content, SPEC)
    with contextlib.suppress(PixelrailError):
        inspect_mask(strip_mask(content, image, LIMITS), image, LIMITS, SPEC.resize)


TARGETS: dict[str, tuple[Callable[[Path], None], Callable[[], Iterable[Sample]]]] = {
    "annotations": (parse_annotations, fuzz_samples.generate_annotation_samples),
    "tensors": (parse_tensors, fuzz_samples.generate_tensor_samples),
    "images": (parse_image, fuzz_samples.generate_image_samples),
}


def mutate_content(content: bytes, is_text: bool, generator: random.Random) -> bytes:
    if is_text and generator.random() < 0.85:
        matches = list(re.finditer(generator.choice(TOKEN_PATTERNS), content))
        start, end = generator.choice(matches).span() if matches else (0, 0)
        replacements = TOKENS if generator.random() < 0.8 else [m[0] for m in matches] or TOKENS
        return content[:start] + generator.choice(replacements) + content[end:]
    # Headers are at either end of a file.
    start = int(generator.betavariate(0.5, 0.7) * len(content))
    size = generator.choice((1, 1, 2, 4))
    integer = generator.choice(INTEGERS) % 256**size
    replacement, end = generator.choice(
        [(integer.to_bytes(size, order), start + size) for order in ("little", "big")] * 4
        + [(generator.randbytes(size), start + size)] * 4
        + [(b"", start + size), (b"", len(content)), (content[start : start + 64], start)]
    )
    return _update_checksums(content[:start] + replacement + content[end:])


def _update_checksums(content: bytes) -> bytes:
    """A PNG chunk with a wrong checksum would be rejected before it is parsed."""
    result, start = bytearray(content), len(png.SIGNATURE)
    while content.startswith(png.SIGNATURE):
        if (end := start + 12 + int.from_bytes(content[start : start + 4])) > len(content):
            break
        result[end - 4 : end] = zlib.crc32(content[start + 4 : end - 4]).to_bytes(4)
        start = end
    return bytes(result)


def generate_inputs(target: str, seed: int) -> Iterator[Sample]:
    generator = random.Random(seed)
    for sample in itertools.cycle(TARGETS[target][1]()):
        name = generator.choice(list(sample))
        content = sample[name]
        for _ in range(generator.choice((1, 1, 2, 3))):
            content = mutate_content(content, not name.endswith(".bin"), generator)
        yield sample | {name: content}


def run_input(target: str, sample: Sample, directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    for name, content in sample.items():
        (directory / name).write_bytes(content)
    TARGETS[target][0](directory)


def fuzz_target(target: str, seconds: float, seed: int, root: Path) -> int:
    """Save the first input of each distinct failure under `root`, and return their number."""
    deadline, failures, input_count = time.process_time() + seconds, set(), 0
    for sample in generate_inputs(target, seed):
        if time.process_time() > deadline:
            break
        input_count += 1
        faulthandler.dump_traceback_later(NATIVE_TIMEOUT_SECONDS, exit=True, file=sys.stdout)
        signal.setitimer(signal.ITIMER_PROF, TIMEOUT_SECONDS)
        try:
            run_input(target, sample, root / "last-input")
        except (Exception, InputTimeout) as error:
            frames = traceback.extract_tb(error.__traceback__)
            frame = [each for each in frames if "site-packages" not in each.filename][-1]
            if (key := (type(error), frame.filename, frame.lineno)) not in failures:
                failures.add(key)
                saved = (root / "last-input").rename(root / f"{target}-{seed}-{input_count}")
                print(f"{saved}: {error!a:.200} at {frame.filename}:{frame.lineno}", flush=True)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            faulthandler.cancel_dump_traceback_later()
    print(f"{target}: {input_count:,} inputs, {len(failures)} distinct failures")
    return len(failures)


def _raise_timeout(*_: object) -> None:
    raise InputTimeout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", choices=TARGETS, help="default: all")
    parser.add_argument("--seconds", type=float, default=600, help="of CPU time, per target")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--memory-mb", type=int, default=2000)
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_DATA, (arguments.memory_mb * 10**6,) * 2)
    signal.signal(signal.SIGPROF, _raise_timeout)
    faulthandler.enable(sys.stdout)
    root = Path(tempfile.mkdtemp(prefix="pixelrail-fuzz-"))
    print(f"Failing inputs are saved in {root}.", flush=True)
    with discard_native_logs():  # libtiff reports each corrupt file
        failure_count = sum(
            fuzz_target(target, arguments.seconds, arguments.seed, root)
            for target in arguments.targets or TARGETS
        )
    sys.exit(bool(failure_count))


if __name__ == "__main__":
    main()
