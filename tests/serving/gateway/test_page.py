"""The page at `/`, in Chromium."""

import base64

import numpy as np
import pytest
from box_predictions import make_card, make_prediction
from PIL import Image
from playwright.sync_api import expect

from pixelrail.serving.image_encoding import encode_image

DROP_FILE_SCRIPT = """async ([name, bytes]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


def test_page_shows_top_classes_after_token_entry(page, gateway, images):
    prediction = gateway.predict(images[0].read_bytes()).json()
    assert "default-src 'none'" in page.goto(gateway.url).headers["content-security-policy"]
    page.fill("#token", "wrong")
    page.click("text=Connect")
    expect(page.locator("#status")).to_have_text("Invalid token.")
    page.fill("#token", gateway.token)
    page.click("text=Connect")
    expect(page.locator("#model-info")).to_contain_text("Version 1")
    page.set_input_files("#file", images[0])
    expect(page.locator("#bars .name")).to_have_text(prediction["labels"])
    fill, track = (page.locator(selector).first.bounding_box() for selector in (".fill", ".track"))
    assert fill["width"] / track["width"] == pytest.approx(prediction["scores"][0], abs=0.01)
    expect(page.locator("#input-preview")).to_have_js_property("naturalWidth", 128)
    expect(page.locator("#out-of-distribution")).to_be_hidden()


def test_page_flags_unrelated_image_and_shows_heatmap_on_request(page, gateway):
    page.goto(gateway.url)
    page.fill("#token", gateway.token)
    noise = np.random.default_rng(0).integers(256, size=(32, 48, 3), dtype=np.uint8)
    content = encode_image(Image.fromarray(noise), "PNG")
    page.evaluate(DROP_FILE_SCRIPT, ["<b>a.png", list(content)])
    expect(page.locator("#out-of-distribution")).to_be_visible()
    expect(page.locator("#overlay")).to_be_hidden()
    page.click("text=Show the heatmap")
    expect(page.locator("#overlay")).to_have_js_property("naturalWidth", 48)
    expect(page.locator("#status")).to_contain_text("<b>a.png: masking")
    expect(page.locator("#explain")).to_be_hidden()


def test_page_shows_mask_of_dropped_image_and_escapes_class_names(page, mask_gateway, mask_images):
    page.goto(mask_gateway.url)
    page.evaluate(DROP_FILE_SCRIPT, ["<b>a.jpg", list(mask_images[0].read_bytes())])
    expect(page.locator("#bars")).to_contain_text("<img src=x onerror=alert(1)>")
    expect(page.locator("#overlay")).to_be_visible()
    expect(page.locator("#overlay")).not_to_have_js_property("naturalWidth", 0)
    assert page.locator("#bars img, #status b").count() == 0

    page.evaluate(DROP_FILE_SCRIPT, ["notes.txt", list(b"text")])
    expect(page.locator("#status")).to_contain_text("not an image")
    expect(page.locator("#result")).to_be_hidden()


def test_page_counts_detections_and_escapes_class_names(page, mask_gateway, mask_images):
    classes = ["<img src=x onerror=alert(1)>", "__proto__"]
    detections = [
        ((9, 30, 60, 90), 0.9, 0),
        ((50, 20, 90, 60), 0.7, 1),
        ((80, 90, 150, 140), 0.6, 0),
    ]
    prediction = make_prediction(detections, classes)
    overlay = prediction.format.render_overlay(
        mask_images[0].read_bytes(), prediction.to_outputs(), make_card(classes)
    )
    previews = {"seen": encode_image(overlay, "PNG"), "overlay": encode_image(overlay, "JPEG")}
    response = prediction.to_summary().model_dump()
    response |= {key: base64.b64encode(file).decode() for key, file in previews.items()}
    info = mask_gateway.http.get("/v1/about").json() | {"task": "detect", "classes": classes}
    info["colours"] = prediction.format.get_overlay_colors(len(classes))
    page.route("**/v1/about", lambda route: route.fulfill(json=info))
    page.route("**/v1/predict?*", lambda route: route.fulfill(json=response))
    page.goto(mask_gateway.url)
    page.set_input_files("#file", mask_images[0])
    expect(page.locator("#heading")).to_have_text("3 objects")
    expect(page.locator("#bars .name")).to_have_text([f"{classes[0]} (2)", "__proto__ (1)"])
    expect(page.locator("#overlay")).to_have_js_property("naturalWidth", overlay.width)
    assert page.locator("#bars img").count() == 0


@pytest.mark.slow
def test_page_shows_present_labels_or_none(page, get_trained_run, copy_output, start_gateway):
    run = get_trained_run("multilabel")
    with start_gateway(copy_output(run)) as gateway:
        page.goto(gateway.url)
        paths = sorted((run.data / "images").iterdir())[:16]
        labels = {path: gateway.predict(path.read_bytes()).json()["labels"] for path in paths}
        fewest, *_, most = sorted(paths, key=lambda path: len(labels[path]))
        assert len(labels[most]) > 1
        for path, heading in ((most, ", ".join(labels[most])), (fewest, "No label")):
            page.set_input_files("#file", path)
            expect(page.locator("#heading")).to_have_text(heading)
            expect(page.locator("#bars .name")).to_have_count(3)


@pytest.mark.slow
def test_page_shows_verdict_and_heatmap(page, get_trained_run, copy_output, start_gateway):
    run = get_trained_run("anomaly")
    with start_gateway(copy_output(run)) as gateway:
        page.goto(gateway.url)
        paths = sorted(run.data.glob("test/*/*.jpg"))[::4]
        scores = {path: gateway.predict(path.read_bytes()).json()["score"] for path in paths}
        lowest, *_, highest = sorted(paths, key=scores.get)
        for path, heading in ((lowest, "Good"), (highest, "Anomalous")):
            page.set_input_files("#file", path)
            expect(page.locator("#heading")).to_have_text(heading)
            expect(page.locator("#bars .name")).to_have_text(["score", "threshold"])
            expect(page.locator("#bars .percent").first).to_have_text(f"{scores[path]:.1%}")
            expect(page.locator("#overlay")).to_be_visible()
