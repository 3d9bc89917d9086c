"""HTML and DataFrames of predictions, explanations and runs."""

from dataclasses import replace

import pandas as pd
from box_predictions import make_prediction
from PIL import Image

from pixelrail.pipeline.metadata.history import History
from pixelrail.serving import to_dataframe
from pixelrail.serving.explanation.explainer import Explanation
from pixelrail.serving.explanation.neighbors import Neighbor
from pixelrail.serving.notebook import PredictionList
from pixelrail.serving.predictions import Result

MARKUP = "</td><script>throw 1</script><b>$a$ &amp;"


def test_predictions_convert_to_dataframe(model, images):
    predictions = model.predict(images[:3])
    table = predictions.to_dataframe()
    assert table["label"].tolist() == [each.labels[0] for each in predictions]
    assert table["score"].dtype == float and table["out_of_distribution"].dtype == bool
    pd.testing.assert_frame_equal(predictions[0].to_dataframe(), table[:1])
    streamed = to_dataframe(model.stream([b"text", images[0]]))
    assert list(streamed) == ["path", *table, "error"]
    assert streamed["error"].isna().tolist() == [False, True]
    assert streamed["path"][1] == str(images[0]) and model.predict([]).to_dataframe().empty


def test_run_converts_to_one_row(classification_run):
    (row,) = History.open(classification_run.out).runs[0].to_dataframe().to_dict("records")
    expected = classification_run.result
    assert (row["state"], row["accuracy"]) == ("pushed", expected["metrics"]["accuracy"])
    assert row["counts.train"] == expected["counts"]["train"]


def test_html_shows_names_as_text(page, classification_run):
    prediction = make_prediction([((1, 2, 30, 40), 0.9, 0)], [MARKUP, "dog"])
    run, image = History.open(classification_run.out).runs[0], Image.new("RGB", (9, 9))
    class_metrics = {MARKUP: next(iter(run.decision.class_metrics.values()))}
    decision = run.decision.model_copy(update={"class_metrics": class_metrics})
    explanation = Explanation(prediction, None, None, image, (Neighbor(MARKUP, "a", 0.5, image),))
    for item in (
        prediction,
        PredictionList([prediction] * 100),
        Result(f"{MARKUP}\udcff.jpg", error="Invalid."),
        replace(explanation, label=MARKUP),
        run.model_copy(update={"decision": decision}),
        run.model_copy(update={"decision": None, "metrics": {}, "reasons": (MARKUP,)}),
    ):
        page.set_content(item._repr_html_().encode().decode())
        assert MARKUP in page.inner_text("body")
        assert page.locator("script, b").count() == 0 and page.locator("tr").count() < 40
