"""Build an output directory with runs in TFX's format, without TFX or training."""

import base64
import io
import time
from collections import Counter

from ml_metadata.proto import metadata_store_pb2 as mlmd
from PIL import Image

from pixelrail.modules.export.publishing import SAVED_MODEL_DIRECTORY, publish_version
from pixelrail.modules.tasks.registry import get_task
from pixelrail.pipeline.metadata.history import History
from pixelrail.pipeline.metadata.run_store import save_run
from pixelrail.pipeline.metadata.store import open_store
from pixelrail.schema.config.sections import Config
from pixelrail.schema.node_ids import NodeId
from pixelrail.schema.output_directory import OutputDirectory
from pixelrail.schema.records.dataset import Audit, ImageRecord, SplitCounts, write_image_list
from pixelrail.schema.records.evaluation import CalibrationBin, Comparison, Scores, Verdict
from pixelrail.schema.records.model_card import BackboneCard, ModelCard, ParityResult, ProbeSet
from pixelrail.schema.records.preprocessing import PreprocessingSpec
from pixelrail.schema.records.run import NodeRun, Run
from pixelrail.schema.records.training import Epoch, TrainingLog

NODES = {
    NodeId.EXAMPLE_GEN: (("examples",), ()),
    NodeId.IMAGE_INTAKE: (("examples", "audit"), (NodeId.EXAMPLE_GEN,)),
    NodeId.TRAINER: (("model",), (NodeId.IMAGE_INTAKE,)),
    NodeId.EVALUATOR: (("blessing",), (NodeId.IMAGE_INTAKE, NodeId.TRAINER)),
}
IMAGES = (
    ImageRecord(id="a" * 64, name="cat/1.jpg", label="cat", split="train"),
    ImageRecord(id="b" * 64, name="dog/2.jpg", label="dog", split="eval"),
    ImageRecord(id="c" * 64, name="dog/3.jpg", label="dog", split="test"),
)
CONFUSION = (("cat", "cat", 9), ("cat", "dog", 1), ("dog", "dog", 7), ("dog", "cat", 3))


def make_jpeg(color="teal"):
    Image.new("RGB", (40, 30), color).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def make_thumbnail():
    return base64.b64encode(make_jpeg()).decode()


def make_scores(confusion=CONFUSION, **fields):
    support, correct = Counter(), Counter()
    for actual, predicted, count in confusion:
        support[actual] += count
        correct[actual] += count * (actual == predicted)
    value = correct.total() / support.total()
    defaults = {
        "image_count": support.total(),
        "metric": "accuracy",
        "value": value,
        "accuracy": value,
        "low": value * 0.9,
        "high": value + (1 - value) / 2,
        "trivial": max(support.values()) / support.total(),
        "by_class": {name: correct[name] / support[name] for name in support},
        "support": support,
        "confusion": confusion,
        "calibration": (
            CalibrationBin(image_count=support.total(), confidence=0.85, accuracy=value),
        ),
    }
    return Scores(**defaults | fields)


class HistoryBuilder:
    def __init__(self, root):
        self.output_directory = OutputDirectory.from_path(root)
        self.output_directory.create()
        self.store = store = open_store(self.output_directory)
        self.artifact_type = store.put_artifact_type(mlmd.ArtifactType(name="Any"))
        self.execution_type = store.put_execution_type(mlmd.ExecutionType(name="Node"))
        self.artifacts = {}  # artifact ids by relative path
        self.run_count = 0

    def open_history(self):
        return History.open(self.output_directory.root)

    def add_run(self, state="pushed", *, cached=None, config=None, name=None, **records):
        """Add a complete run that reuses every node of the run `cached` except the Evaluator."""
        self.run_count += 1
        name, started, nodes = name or f"run-{self.run_count:03}", time.time(), {}
        for node, (_, upstream) in NODES.items():
            inputs = [
                path for upstream_id in upstream for path in nodes[upstream_id].outputs.values()
            ]
            cached_outputs = (
                cached and node != NodeId.EVALUATOR and cached.nodes[len(nodes)].outputs
            )
            nodes[node] = self.add_node(name, node, inputs, cached_outputs)
        directory = self.output_directory
        champion = directory.get_served_version()
        verdict = self._write_artifacts(nodes, champion, **records)
        if state == "pushed":
            model = directory.root / nodes[NodeId.TRAINER].outputs["model"] / SAVED_MODEL_DIRECTORY
            blessing = directory.root / nodes[NodeId.EVALUATOR].outputs["blessing"]
            publish_version(directory, model, blessing, champion=champion, run=name)
        return self.save_run(
            name,
            state,
            config=config,
            started=started,
            ended=time.time(),
            nodes=tuple(nodes.values()),
            task="classify",
            counts=SplitCounts(train=1, eval=1, test=1),
            metrics=get_task("classify").evaluation.get_metrics(verdict.overall.candidate),
            version=self.output_directory.get_served_version(),
            reasons=verdict.reasons,
        )

    def save_run(self, name, state, config=None, **fields):
        settings = Config.model_validate({"data": {"path": "images"}} | (config or {}))
        defaults = {"started": time.time(), "code": "c0de", "libraries": {"keras": "3.15.1"}}
        run = Run(
            run=name, state=state, config=settings.model_dump(mode="json"), **defaults | fields
        )
        save_run(self.store, run)
        return run

    def add_node(self, run, node, inputs=(), cached=None):
        execution = mlmd.Execution(type_id=self.execution_type)
        keys, upstream = NODES[node]
        outputs = cached or {key: f"artifacts/{node}/{key}/{self.run_count}" for key in keys}
        links = [(path, mlmd.Event.INPUT) for path in inputs]
        links += [(path, mlmd.Event.OUTPUT) for path in outputs.values()]
        events = [(self._make_artifact(path), mlmd.Event(type=type_)) for path, type_ in links]
        contexts = [
            self._make_context("pipeline_run", run),
            self._make_context("node", f"pixelrail.{node}"),
        ]
        _, ids, _ = self.store.put_execution(execution, events, contexts, True)
        self.artifacts.update(zip((path for path, _ in links), ids, strict=True))
        state = "cached" if cached else "done"
        return NodeRun(id=node, state=state, seconds=1.5, upstream=upstream, outputs=outputs)

    def _make_artifact(self, path):
        uri, artifact_id = str(self.output_directory.root / path), self.artifacts.get(path)
        return mlmd.Artifact(id=artifact_id, type_id=self.artifact_type, uri=uri, state="LIVE")

    def _make_context(self, type_name, name):
        type_id = self.store.put_context_type(mlmd.ContextType(name=type_name))
        return mlmd.Context(type_id=type_id, name=name)

    def _write_artifacts(
        self, nodes, champion, images=IMAGES, verdict=None, audit=None, training=None
    ):
        def get_path(node, key):
            return self.output_directory.root / nodes[node].outputs[key]

        model, blessing = get_path(NodeId.TRAINER, "model"), get_path(NodeId.EVALUATOR, "blessing")
        artifact, counts = (
            nodes[NodeId.TRAINER].outputs["model"],
            SplitCounts(train=1, eval=1, test=1),
        )
        example_files = [
            get_path(node, "examples") / "Split-train/data"
            for node in (NodeId.EXAMPLE_GEN, NodeId.IMAGE_INTAKE)
        ]
        for file in (*example_files, model / SAVED_MODEL_DIRECTORY / "saved_model.pb"):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(artifact)
        audit = audit or Audit(task="classify", classes=("cat", "dog"), counts=counts)
        audit.write(get_path(NodeId.IMAGE_INTAKE, "audit") / "audit.json")
        write_image_list(get_path(NodeId.IMAGE_INTAKE, "audit") / "photos.jsonl", images)
        write_image_list(
            model / "photos.jsonl", (image for image in images if image.split != "test")
        )
        epoch = Epoch(phase="head", train={"loss": 1}, eval={"loss": 2}, seconds=1, best=True)
        (training or TrainingLog(epochs=(epoch,))).write(model / "training.json")
        fields = {"reasons": (), "overall": Comparison(candidate=make_scores())} | (verdict or {})
        verdict = Verdict(champion_version=champion, **fields)
        verdict.write(blessing / "verdict.json")
        ProbeSet(probes=()).write(blessing / "probes.json")
        ModelCard(
            model_id=artifact,
            task="classify",
            classes=audit.classes,
            preprocessing=PreprocessingSpec(crop=224),
            backbone=BackboneCard(name="resnet18", source="a directory", license="MIT", digest="0"),
            confidence_threshold=0.6,
            data_fingerprint="f00d",
            counts=counts,
            settings={},
            libraries={},
            code="c0de",
            artifact=artifact,
            parity=ParityResult(image_count=3, max_pixel_diff=0, max_prediction_diff={}),
        ).write(blessing / "card.json")
        return verdict
