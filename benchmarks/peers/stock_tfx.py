"""Train a ResNet-50 classifier with stock TFX components and their documented optimizations.

Transform computes no statistics and materializes nothing. Images are decoded in full, and the
frozen backbone runs inside a `tf.function` step in every epoch.

    python stock_tfx.py DATA OUT [--epochs 10] [--lean]
"""

import argparse
import os
from pathlib import Path

os.environ["NO_GCE_CHECK"] = "true"

import tensorflow as tf
import tensorflow_model_analysis as tfma
import tensorflow_transform as tft
from apache_beam.options.pipeline_options import StandardOptions
from tfx import v1 as tfx
from tfx.orchestration.beam.beam_dag_runner import BeamDagRunner

FEATURES = {"image": tf.io.FixedLenFeature([1], tf.string)}


def decode_image(content):
    image = tf.io.decode_jpeg(content, channels=3)
    size = tf.cast(tf.shape(image)[:2], tf.float32)
    size = tf.cast(tf.round(size * 256 / tf.reduce_min(size)), tf.int32)
    image = tf.image.resize(image, size, antialias=True)
    image = tf.image.resize_with_crop_or_pad(image, 224, 224)
    return (image / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)


def preprocessing_fn(inputs):
    shape = tf.TensorSpec([224, 224, 3], tf.float32)
    return {"pixels": tf.map_fn(decode_image, inputs["image"][:, 0], fn_output_signature=shape)}


def run_fn(args):
    import keras
    import keras_hub

    transform = tft.TFTransformOutput(args.transform_output).transform_features_layer()
    backbone = keras_hub.models.Backbone.from_preset("hf://timm/resnet50.a1_in1k")
    head = keras.layers.Dense(args.custom_config["classes"])
    head.build([None, 2048])
    optimizer = keras.optimizers.AdamW(1e-3)

    def read_batches(files):
        records = tf.data.TFRecordDataset(tf.io.gfile.glob(files), "GZIP").shuffle(2000).batch(32)
        spec = FEATURES | {"label": tf.io.FixedLenFeature([], tf.int64)}
        rows = records.map(lambda batch: tf.io.parse_example(batch, spec))
        pairs = rows.map(
            lambda row: (transform({"image": row["image"]})["pixels"], row["label"]),
            num_parallel_calls=tf.data.AUTOTUNE,
        )
        return pairs.prefetch(tf.data.AUTOTUNE)

    def embed_images(pixels):
        return tf.reduce_mean(backbone(pixels, training=False), [1, 2])

    @tf.function(reduce_retracing=True)
    def train_step(pixels, labels):
        features = embed_images(pixels)
        with tf.GradientTape() as tape:
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, head(features))
            loss = tf.reduce_mean(losses)
        optimizer.apply(tape.gradient(loss, head.trainable_weights), head.trainable_weights)

    @tf.function(reduce_retracing=True)
    def is_correct(pixels, labels):
        return tf.argmax(head(embed_images(pixels)), 1) == labels

    for epoch in range(args.custom_config["epochs"]):
        for batch in read_batches(args.train_files):
            train_step(*batch)
        correct = tf.concat([is_correct(*batch) for batch in read_batches(args.eval_files)], 0)
        print(f"epoch {epoch + 1}: eval accuracy {correct.numpy().mean():.3f}", flush=True)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, name="examples")])
    def serve(examples):
        pixels = transform(tf.io.parse_example(examples, FEATURES))["pixels"]
        return {"probabilities": tf.nn.softmax(head(embed_images(pixels)))}

    export = tf.Module()
    export.transform = transform
    export.weights = [weight.value for weight in backbone.weights + head.weights]
    tf.saved_model.save(export, args.serving_model_dir, {"serving_default": serve})


def write_records(data, directory):
    classes = sorted(path for path in data.iterdir() if path.is_dir())
    directory.mkdir(parents=True)
    with tf.io.TFRecordWriter(str(directory / "images.tfrecord")) as writer:
        for label, class_directory in enumerate(classes):
            for path in sorted(class_directory.iterdir()):
                row = tf.train.Example()
                row.features.feature["image"].bytes_list.value.append(path.read_bytes())
                row.features.feature["label"].int64_list.value.append(label)
                writer.write(row.SerializeToString())
    return len(classes)


def build_pipeline(data, out, epochs, lean):
    class_count = write_records(data, out / "records")
    split = tfx.proto.SplitConfig.Split
    splits = [split(name=n, hash_buckets=b) for n, b in (("train", 14), ("eval", 3), ("test", 3))]
    source = tfx.components.ImportExampleGen(
        input_base=str(out / "records"),
        output_config=tfx.proto.Output(split_config=tfx.proto.SplitConfig(splits=splits)),
    )
    examples = source.outputs["examples"]
    statistics = tfx.components.StatisticsGen(examples=examples)
    schema = tfx.components.SchemaGen(statistics=statistics.outputs["statistics"])
    validator = tfx.components.ExampleValidator(
        statistics=statistics.outputs["statistics"], schema=schema.outputs["schema"]
    )
    transform = tfx.components.Transform(
        examples=examples,
        schema=schema.outputs["schema"],
        preprocessing_fn="stock_tfx.preprocessing_fn",
        materialize=False,
        disable_statistics=True,
    )
    trainer = tfx.components.Trainer(
        run_fn="stock_tfx.run_fn",
        examples=examples,
        transform_graph=transform.outputs["transform_graph"],
        custom_config={"classes": class_count, "epochs": epochs},
    )
    threshold = tfma.GenericValueThreshold(lower_bound={"value": 0.0})
    accuracy = tfma.MetricConfig(
        class_name="SparseCategoricalAccuracy",
        threshold=tfma.MetricThreshold(value_threshold=threshold),
    )
    evaluator = tfx.components.Evaluator(
        examples=examples,
        model=trainer.outputs["model"],
        example_splits=["test"],
        eval_config=tfma.EvalConfig(
            model_specs=[tfma.ModelSpec(label_key="label")],
            slicing_specs=[tfma.SlicingSpec()],
            metrics_specs=[tfma.MetricsSpec(metrics=[accuracy])],
        ),
    )
    directory = tfx.proto.PushDestination.Filesystem(base_directory=str(out / "serving"))
    pusher = tfx.components.Pusher(
        model=trainer.outputs["model"],
        model_blessing=evaluator.outputs["blessing"],
        push_destination=tfx.proto.PushDestination(filesystem=directory),
    )
    nodes = [source, statistics, schema, transform, trainer, evaluator, pusher]
    return tfx.dsl.Pipeline(
        pipeline_name="stock",
        pipeline_root=str(out / "artifacts"),
        components=nodes if lean else [*nodes, validator],
        metadata_connection_config=tfx.orchestration.metadata.sqlite_metadata_connection_config(
            str(out / "metadata.sqlite")
        ),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--lean", action="store_true", help="omit ExampleValidator")
    args = parser.parse_args()
    # The default runner tries to download Prism.
    StandardOptions.DEFAULT_RUNNER = "FnApiRunner"
    BeamDagRunner().run(build_pipeline(args.data, args.out.resolve(), args.epochs, args.lean))
