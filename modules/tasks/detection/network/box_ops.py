"""Box arithmetic in TensorFlow. A detection is a row of x1, y1, x2, y2, class index and score."""

import tensorflow as tf

CLASS_COLUMN, SCORE_COLUMN = 4, 5
PADDING_ROW = (0.0, 0.0, 0.0, 0.0, -1.0, 0.0)
MIN_SCORE = 1e-3
EPSILON = 1e-9


def compute_overlaps(first: tf.Tensor, second: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the IoU and the generalized IoU of boxes whose leading axes broadcast."""
    # One coordinate at a time: broadcasting over a short last axis is several times slower.
    left, top, right, bottom = tf.unstack(first[..., :4], 4, -1)
    other_left, other_top, other_right, other_bottom = tf.unstack(second[..., :4], 4, -1)
    width = tf.minimum(right, other_right) - tf.maximum(left, other_left)
    height = tf.minimum(bottom, other_bottom) - tf.maximum(top, other_top)
    intersection = tf.nn.relu(width) * tf.nn.relu(height)
    area = tf.nn.relu(right - left) * tf.nn.relu(bottom - top)
    other_area = (other_right - other_left) * (other_bottom - other_top)
    union = area + other_area - intersection + EPSILON
    hull_width = tf.maximum(right, other_right) - tf.minimum(left, other_left)
    hull_height = tf.maximum(bottom, other_bottom) - tf.minimum(top, other_top)
    iou = intersection / union
    return iou, iou - 1 + union / tf.maximum(hull_width * hull_height, union)


def get_centers(boxes: tf.Tensor) -> tf.Tensor:
    return (boxes[..., :2] + boxes[..., 2:4]) * 0.5


def get_sizes(boxes: tf.Tensor) -> tf.Tensor:
    """Return [..., 4] of width, height, width and height, by which corner offsets are scaled."""
    sizes = tf.maximum(boxes[..., 2:4] - boxes[..., :2], 0.004)
    return tf.concat([sizes, sizes], -1)


def gather_rows(rows: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """Gather [batch, n] indices from each image's rows. tf2onnx does not convert `batch_dims`."""
    offsets = tf.range(tf.shape(rows)[0])[:, None] * rows.shape[1]
    return tf.gather(tf.reshape(rows, [-1, rows.shape[2]]), indices + offsets)


def replace_boxes(rows: tf.Tensor, boxes: tf.Tensor) -> tf.Tensor:
    return tf.concat([boxes, rows[..., CLASS_COLUMN:]], -1)


def scale_scores(rows: tf.Tensor, factors: tf.Tensor) -> tf.Tensor:
    return tf.concat([rows[..., :SCORE_COLUMN], rows[..., SCORE_COLUMN:] * factors[..., None]], -1)


def suppress_overlaps(rows: tf.Tensor, count: int, max_iou: float) -> tf.Tensor:
    """Apply non-maximum suppression per class, and return `count` rows by descending score."""
    boxes = rows[:, :4]
    class_spacing = tf.reduce_max(boxes) - tf.reduce_min(boxes) + 1
    separated = boxes + rows[:, CLASS_COLUMN:SCORE_COLUMN] * class_spacing
    kept = tf.image.non_max_suppression(separated, rows[:, SCORE_COLUMN], count, max_iou, MIN_SCORE)
    padded = tf.concat([tf.gather(rows, kept), tf.constant([PADDING_ROW] * count)], 0)
    return tf.reshape(padded[:count], [count, len(PADDING_ROW)])


def average_overlaps(kept: tf.Tensor, candidates: tf.Tensor, min_iou: float) -> tf.Tensor:
    """Replace each kept box by the score-weighted mean of the candidates that it suppressed."""
    iou, _ = compute_overlaps(kept[:, None], candidates[None])
    is_same_class = kept[:, CLASS_COLUMN:SCORE_COLUMN] == candidates[:, CLASS_COLUMN]
    # The weight rises continuously from 0, so that rounding errors cannot move a box abruptly.
    weights = tf.nn.relu(iou - min_iou) * tf.cast(is_same_class, tf.float32)
    weights *= candidates[:, SCORE_COLUMN]
    boxes = weights @ candidates[:, :4] / (tf.reduce_sum(weights, 1, keepdims=True) + EPSILON)
    return replace_boxes(kept, boxes)
