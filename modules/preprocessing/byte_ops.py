"""Read integers from a byte string, and find its chunks, with TensorFlow graph ops."""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

type Offset = tf.Tensor | int
type Signature = dict[int, bytes]  # the bytes at each offset from the start of a chunk

_WINDOW_SIZE = 40  # covers every signature


def get_length(content: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.strings.length(content), tf.int64)


def slice_bytes(content: tf.Tensor, offset: Offset, length: Offset) -> tf.Tensor:
    """Return a string of up to `length` bytes, truncated at the end of the file."""
    start = tf.minimum(tf.cast(offset, tf.int64), get_length(content))
    return tf.strings.substr(content, start, tf.cast(length, tf.int64))


def read_bytes(content: tf.Tensor, offset: Offset, length: int) -> tf.Tensor:
    padded = tf.io.decode_raw(slice_bytes(content, offset, length), tf.uint8, fixed_length=length)
    return tf.cast(tf.reshape(padded, [length]), tf.int64)


def read_uint(
    content: tf.Tensor, offset: Offset, length: int, is_little_endian: tf.Tensor | bool = False
) -> tf.Tensor:
    return decode_uint(read_bytes(content, offset, length), is_little_endian)


def decode_uint(byte_values: tf.Tensor, is_little_endian: tf.Tensor | bool = False) -> tf.Tensor:
    """Decode the last axis as the bytes of unsigned integers."""
    weights = 256 ** np.arange(byte_values.shape[-1], dtype=np.int64)
    return tf.reduce_sum(byte_values * tf.where(is_little_endian, weights, weights[::-1]), -1)


def find_chunks(
    content: tf.Tensor,
    start: int,
    signatures: Sequence[Signature],
    measure_chunk: Callable[[tf.Tensor, tf.Tensor], tf.Tensor],
) -> list[tf.Tensor]:
    """Return the offset of each signature's first chunk, or the file's length if it has none.

    `measure_chunk` returns the distance to the next chunk from the offset and first bytes of one.
    """
    patterns = np.full((len(signatures), _WINDOW_SIZE), -1, np.int64)
    for pattern, signature in zip(patterns, signatures, strict=True):
        for offset, expected in signature.items():
            pattern[offset : offset + len(expected)] = list(expected)
    length = get_length(content)

    def visit_chunk(offset: tf.Tensor, found: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        window = read_bytes(content, offset, _WINDOW_SIZE)
        is_match = tf.reduce_all(tf.equal(window, patterns) | (patterns < 0), 1)
        return offset + measure_chunk(offset, window), tf.minimum(
            found, tf.where(is_match, offset, length)
        )

    initial = tf.constant(start, tf.int64), tf.fill([len(signatures)], length)
    _, found = tf.while_loop(lambda offset, _: offset < length, visit_chunk, initial)
    return tf.unstack(found, len(signatures))


def require(condition: tf.Tensor, message: str, value: tf.Tensor) -> tf.Tensor:
    """Return `value`, or fail with `message` unless `condition` holds."""
    with tf.control_dependencies([tf.Assert(condition, [message])]):
        return tf.identity(value)
