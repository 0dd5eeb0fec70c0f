"""End-to-end tests of the web page in Chromium, against a service that requires an API key."""

import json
import re
import shlex
from pathlib import Path

import pytest
from playwright.sync_api import expect

from sarsynth.core.geometry.box import Box
from tests.support.browser import (
    click_button,
    drag_pointer,
    get_curl_request,
    launch_browser,
    open_page,
    save_screenshot,
)
from tests.support.factories import (
    create_speckle_image,
    format_dota_line,
    read_zip,
    write_image,
    write_text,
    zip_directory,
)
from tests.support.generation_requests import SHIP_BOX, SMALL_REQUEST
from tests.support.servers import start_service

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def api(tmp_path_factory, toy_model):
    with start_service(tmp_path_factory.mktemp("page_home"), checkpoint_seconds=0.5) as api:
        api.key = api.create_key("viewer")
        api.headers["Authorization"] = f"Bearer {api.key}"
        api.upload(zip_directory(toy_model), "/v1/models", name="toy")
        yield api


@pytest.fixture(scope="module")
def browser():
    with launch_browser() as browser:
        yield browser


@pytest.fixture
def page(api, browser):
    """An authenticated page that displays the Generate view."""
    with open_page(browser, api) as page:
        enter_api_key(page, api.key)
        expect(page.get_by_role("heading", name="Generate")).to_be_visible()
        yield page


def enter_api_key(page, key):
    page.get_by_label("Key", exact=True).fill(key)
    page.keyboard.press("Enter")


def test_editor_draws_moves_resizes_and_rotates_box_with_pointer(page, api):
    drag_pointer(page, (100, 100), (160, 120))
    drag_pointer(page, (130, 110), (230, 210))
    drag_pointer(page, (260, 220), (270, 225))
    drag_pointer(page, (291, 210), (280, 260))
    (box,) = get_curl_request(page)["boxes"]
    assert box.pop("label") == "vehicle"
    assert box == pytest.approx({"cx": 230, "cy": 210, "w": 80, "h": 30, "angle_deg": 45}, abs=2)
    page.get_by_label("road").check()
    page.get_by_label("Slices").fill("1")
    click_button(page, "Generate")
    expect(page.locator("figure .slice rect")).to_have_count(1)
    expect(page.locator("figure")).to_be_in_viewport(ratio=1)
    save_screenshot(page, "generate")
    tile_width = page.locator("figure").bounding_box()["width"]
    page.get_by_role("button", name="Enlarge").click()
    assert page.locator("dialog .slice").bounding_box()["width"] > 1.5 * tile_width
    with page.expect_download() as download:
        click_button(page, "Download PNG")
    (generated,) = api.get("/v1/jobs?limit=1").json()["items"][0]["result"]["slices"]
    assert Path(download.value.path()).read_bytes() == api.get(generated["image_url"]).content


def test_keyboard_generation_and_curl_command_submit_same_spec(page, api):
    page.get_by_label("Model").select_option("toy")
    for label, value in (("Slice width", "96"), ("Slice height", "64"), ("Seed", "5")):
        page.get_by_label(label).fill(value)
    page.locator("main").focus()
    for key in ("Tab", "Enter", "Delete", "Enter", "ArrowLeft", "Shift+ArrowUp", "r", "r"):
        page.keyboard.press(key)
    page.get_by_label("Seed").press("Enter")
    expect(page.locator("figure .slice rect")).to_have_count(2)
    page.get_by_text("The same request with curl").press("Enter")
    page.get_by_role("button", name="Copy").press("Enter")
    expect(page.get_by_text("Copied.")).to_be_visible()
    command = page.evaluate("navigator.clipboard.readText()")
    request = json.loads(shlex.split(command)[-1])
    assert api.key not in command
    expected_box = {"cx": 44, "cy": 32, "w": 46, "h": 21, "angle_deg": 10, "label": "buoy"}
    assert request["boxes"] == [expected_box]
    api.run_job("/v1/generations", **request)
    curl_job, page_job = (
        api.get(f"/v1/jobs/{job['id']}").json()
        for job in api.get("/v1/jobs?limit=2").json()["items"]
    )
    assert curl_job["spec"] == page_job["spec"]


def test_invalid_api_key_and_invalid_request_display_error_messages(page, api):
    click_button(page, "Forget my key")
    enter_api_key(page, "wrong")
    expect(page.get_by_text("That key is unknown or revoked.")).to_be_visible()
    save_screenshot(page, "key")
    enter_api_key(page, api.key)
    click_button(page, "Add a box")
    page.get_by_label("x", exact=True).fill("900")
    click_button(page, "Generate")
    expect(page.get_by_role("alert")).to_contain_text("lies wholly outside the 512 x 512 slice")


def test_upload_displays_report_and_escapes_names(page, tmp_path):
    boxes = [Box(**SHIP_BOX | {"label": "<b>"}), Box(400, 400, 30, 10, 0, "<b>")]
    for name in (MARKUP, *range(50)):
        write_image(tmp_path / f"images/{name}.png", create_speckle_image(boxes[:1]))
        write_text(tmp_path / f"labelTxt/{name}.txt", format_dota_line(boxes[name == MARKUP]))
    write_text(tmp_path / "notes.pdf", "text")
    page.get_by_role("link", name="Datasets", exact=True).click()
    file_input = page.get_by_label("Drop a zip here")
    file_input.set_input_files({"name": "a.zip", "mimeType": "application/zip", "buffer": b"no"})
    expect(page.get_by_role("alert")).to_contain_text("not a zip")
    save_screenshot(page, "datasets")
    create_transfer_script = """bytes => {
        const transfer = new DataTransfer();
        transfer.items.add(new File([new Uint8Array(bytes)], "<i>mine.zip"));
        return transfer;
    }"""
    transfer = page.evaluate_handle(create_transfer_script, list(zip_directory(tmp_path)))
    page.locator(".drop-zone").dispatch_event("drop", {"dataTransfer": transfer})
    expect(page.get_by_role("heading", name="<i>mine")).to_be_visible()
    page.get_by_text("Suspect boxes (1)").click()
    page.get_by_role("cell", name=MARKUP).get_by_role("button").click()
    expect(page.get_by_role("dialog").get_by_role("heading")).to_have_text(MARKUP)
    expect(page.get_by_role("dialog").locator(".marker")).to_have_attribute("cx", "400")
    click_button(page, "Close")
    page.get_by_text("Ignored files (1)").click()
    expect(page.get_by_role("cell", name="notes.pdf")).to_be_visible()
    expect(page.locator(".tile")).to_have_count(48)
    save_screenshot(page, "dataset")
    click_button(page, "Next")
    expect(page.locator(".tile")).to_have_count(3)
    page.get_by_label("Search").press_sequentially("ONERR")
    expect(page.locator(".tile")).to_have_count(1)
    page.locator(".tile").click()
    page.get_by_role("link", name="Draw boxes over it").click()
    expect(page.locator(".editor image[href]")).to_have_count(1)
    assert get_curl_request(page)["scene"]["sample"] == 50
    assert page.locator("main b, main i, main img").count() == 0


def test_gallery_displays_drop_reason_and_saves_edits_as_new_dataset(page, api):
    dataset_id = api.run_job("/v1/generations", **SMALL_REQUEST, count=4, steps=4)["dataset_id"]
    page.goto("/#" + api.submit_job("/v1/filterings", dataset_id=dataset_id).removeprefix("/v1"))
    expect(page.get_by_role("img", name="Funnel: candidates 4, after clarity 3")).to_be_visible()
    save_screenshot(page, "funnel")
    page.get_by_role("link", name="Open the dataset").click()
    page.get_by_label("Order").select_option("-clarity")
    expect(page.locator(".tile", has_text="clarity")).to_have_count(3)
    scores = re.findall(r"clarity ([\d,.]*\d)", page.locator(".grid").inner_text())
    assert scores == sorted(scores, key=lambda text: -float(text.replace(",", "")))
    page.locator(".tile").first.press("Enter")
    expect(page.get_by_text("Before HSGAGM")).to_be_visible()
    page.get_by_label("Tags").fill("storm")
    save_screenshot(page, "slice")
    page.keyboard.press("Escape")
    page.get_by_role("combobox", name="Show").select_option("Dropped")
    page.locator(".tile", has_text="dropped: clarity").click()
    expect(page.get_by_text("among the blurriest")).to_be_visible()
    page.get_by_label("Keep this slice").check()
    click_button(page, "Close")
    click_button(page, "Save 2 changes as a new dataset")
    expect(page.get_by_text("Images: 4 · Labelled: 4")).to_be_visible()
    page.get_by_label("Format").select_option("voc")
    with page.expect_download() as download:
        click_button(page, "Export")
    files = read_zip(Path(download.value.path()).read_bytes())
    assert sum(name.endswith(".xml") for name in files) == 4 and b"storm" in files["tags.csv"]


def fill_job_form(page, dataset_id, kind, **fields):
    page.goto(f"/#/jobs?dataset={dataset_id}")
    page.get_by_label("New job").select_option(kind)
    if not page.locator("details[open]").count():
        page.get_by_text("More options").click()
    for name, value in fields.items():
        page.locator(f"input[name={name}]").fill(str(value))


def test_job_view_streams_cancels_and_retries_training(page, api, toy_data):
    options = {"name": "watched", "scene_steps": 1, "box_steps": 100, "batch_size": 1}
    fill_job_form(page, api.upload(zip_directory(toy_data)), "Training", **options, minutes=1)
    save_screenshot(page, "jobs")
    click_button(page, "Start")
    expect(page.get_by_text(re.compile("boxes, .* left"))).to_be_visible()
    click_button(page, "Cancel")
    click_button(page, "Retry")
    expect(page.get_by_text("succeeded")).to_be_visible()
    expect(page.get_by_role("img", name="Loss")).to_be_visible()
    expect(page.get_by_role("img", name="Preview").first).to_be_visible()
    save_screenshot(page, "training")
    page.get_by_role("link", name="watched").click()
    expect(page.locator("article")).to_contain_text("buoy, ship")
    expect(page.locator("article").get_by_role("link", name="upload")).to_be_visible()
    expect(page.get_by_role("table", name="Box sizes").locator("tbody tr")).to_have_count(2)
    save_screenshot(page, "models")


def test_job_view_displays_evaluation_report_of_augmentation(page, api, ships):
    fill_job_form(page, api.upload(zip_directory(ships)), "Augmentation", count=2)
    page.locator("[name=model]").select_option("toy")
    for step in ("hsgagm", "audit", "influence"):
        page.get_by_role("checkbox", name=step).uncheck()
    click_button(page, "Start")
    dataset_url = page.get_by_role("link", name="Open the dataset").get_attribute(
        "href", timeout=120_000
    )
    fill_job_form(page, dataset_url.rpartition("/")[2], "Evaluation", steps=2, seeds=2)
    page.get_by_label("Image quality").uncheck()
    click_button(page, "Start")
    expect(page.frame_locator("iframe").get_by_text("no measurable gain").first).to_be_visible()
    save_screenshot(page, "evaluation")
