from pixelrail.modules.evaluation.baseline import Baseline, select_unseen_images
from pixelrail.schema.config.sections import DataConfig
from pixelrail.schema.records.dataset import ImageRecord, MaskEncoding
from pixelrail.schema.records.model_card import ModelCard


def test_baseline_matches_renamed_mask_values():
    champion, candidate = (
        ModelCard.model_construct(
            settings={},
            model_id=names,
            task="segment",
            classes=tuple(names),
            mask_encoding=MaskEncoding(kind="index", classes=tuple(names), values=(0, 1)),
        )
        for names in ("ab", "Az")
    )
    baseline = Baseline.from_cards(champion, candidate, DataConfig(path=".", classes=("A", "z")))
    assert baseline.class_names == {"a": "A", "b": "z"}


def test_select_unseen_images_excludes_whole_trained_sources():
    def make_image(id, split="test", **fields):
        return ImageRecord(id=id, name=id, label="a", split=split, **fields)

    images = [
        make_image("trained"),
        make_image("saved again", previous_id="old", source_id="first"),
        make_image("its mirror", source_id="first"),
        make_image("still in train", "train", source_id="second"),
        make_image("its copy", source_id="second"),
        make_image("new"),
        make_image("new copy", source_id="third"),
    ]
    trained = [make_image(id, "train") for id in ("trained", "old", "still in train")]
    assert select_unseen_images(images, trained) == {"new": "new", "new copy": "third"}
