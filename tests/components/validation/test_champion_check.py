import pytest
from image_datasets import make_config
from image_statistics import make_statistics

from pixelrail.components.validation.champion_check import ChampionDriver, compare_with_champion
from pixelrail.runtime.filesystem import write_atomically
from pixelrail.schema.errors import DataRejectedError
from pixelrail.schema.output_directory import OutputDirectory
from pixelrail.schema.records.dataset import Audit, MaskEncoding, SplitCounts
from pixelrail.schema.records.model_card import BackboneCard, ModelCard
from pixelrail.schema.records.preprocessing import PreprocessingSpec


def write_champion(tmp_path, encoding=None, model_id="one", **fields):
    output_directory = OutputDirectory.from_path(tmp_path)
    ModelCard(
        model_id=model_id,
        task="segment" if encoding else "classify",
        classes=encoding.classes if encoding else ("cat", "dog"),
        mask_encoding=encoding,
        preprocessing=PreprocessingSpec(),
        backbone=BackboneCard(name="", source="", license=None, digest=""),
        data_fingerprint="",
        counts=SplitCounts(),
        settings={},
        libraries={},
        code="",
        artifact="model",
        **fields,
    ).write(output_directory.get_version_path(1) / "assets.extra/card.json")
    write_atomically(output_directory.get_version_path(1) / "saved_model.pb", b"")
    write_atomically(
        output_directory.root / "model/FeatureStats.pb", make_statistics().SerializeToString()
    )
    return output_directory


def list_notes(
    output_directory, statistics=None, classes=("cat", "dog"), encoding=None, untrained=(), **data
):
    statistics_path = output_directory.root / "now"
    write_atomically(
        statistics_path / "Split-train/FeatureStats.pb",
        (statistics or make_statistics()).SerializeToString(),
    )
    audit = Audit(
        task="segment" if encoding else "classify",
        classes=classes,
        counts=SplitCounts(),
        mask_encoding=encoding,
        untrained=untrained,
    )
    return compare_with_champion(
        audit, statistics_path, make_config("data", data=data), output_directory
    )


def test_compare_with_champion_notes_shift_and_new_class(tmp_path):
    output_directory = write_champion(tmp_path)
    assert list_notes(output_directory) == []
    darker = make_statistics(brightness=[0.1, 0.2, 0.2, 0.3], label=["cat", "cat", "dog", "yak"])
    assert [
        note.partition(": ")[2]
        for note in list_notes(output_directory, darker, ("cat", "dog", "yak"))
    ] == [
        "`yak`.",
        "mean brightness went from 0.5 to 0.2.",
        "label `dog` went from 50% to 25% of the images.",
        "label `yak` went from 0% to 25% of the images.",
    ]


def make_encoding(*values, classes=None, ignore=None):
    names = classes or tuple(map(str, values))
    return MaskEncoding(kind="index", classes=names, values=values, ignore=ignore)


def test_compare_with_champion_rejects_changed_encoding_without_mask_values(tmp_path):
    output_directory = write_champion(tmp_path, make_encoding(0, 1, classes=("cat", "dog")))
    assert list_notes(output_directory, encoding=make_encoding(0, 1, ignore=255)) == []
    with pytest.raises(
        DataRejectedError, match=r"values \[1, 2\], but those of version 1 held \[0, 1\]"
    ):
        list_notes(output_directory, encoding=make_encoding(1, 2))
    assert list_notes(output_directory, encoding=make_encoding(1, 2), mask_values=[1, 2]) == []


def test_compare_with_champion_suggests_mask_values_for_added_value(tmp_path):
    output_directory = write_champion(tmp_path, make_encoding(0, 1, classes=("cat", "dog")))
    with pytest.raises(DataRejectedError, match=r'mask_values: \{"cat": 0, "dog": 1, "2": 2'):
        list_notes(output_directory, encoding=make_encoding(0, 1, 2))


def test_champion_driver_cache_key_depends_on_model_id(tmp_path):
    def compute_key(output_directory):
        return ChampionDriver(None).compute_cache_key(make_config("data"), output_directory)

    keys = [compute_key(OutputDirectory.from_path(tmp_path))]
    keys += [compute_key(write_champion(tmp_path, model_id=model)) for model in ("one", "two")]
    assert len(set(keys)) == 3


@pytest.mark.parametrize("name", ["rust", "corrosion"])
def test_compare_with_champion_rejects_class_missing_from_training_masks(tmp_path, name):
    served = make_encoding(0, 1, 2, classes=("steel", "rust", "dent"))
    output_directory = write_champion(
        tmp_path, served, metrics={"iou": {"steel": 0.9, "rust": 0.7}}
    )
    current = make_encoding(0, 1, 2, classes=("steel", name, "dent"))
    list_notes(
        output_directory, encoding=current, untrained=("dent",)
    )  # the champion has no score for it either
    with pytest.raises(DataRejectedError, match=f"Version 1 was trained on `{name}`"):
        list_notes(output_directory, encoding=current, untrained=(name,))


def test_map_class_names_matches_by_name_then_by_value():
    renamed = make_encoding(0, 1, 2, classes=("b", "a", "new"))
    assert make_encoding(0, 1, 2, classes=("a", "b", "c")).map_class_names(renamed) == {
        "a": "a",
        "b": "b",
        "c": "new",
    }
