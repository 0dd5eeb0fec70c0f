"""The web page preserves user input. These tests use real keystrokes and pointer drags."""

import pytest
from playwright.sync_api import expect

from sarsynth.core.curation.config import CURATION_PRESETS
from tests.support.browser import (
    click_button,
    drag_pointer,
    get_curl_request,
    get_screen_point,
    launch_browser,
    open_page,
    save_screenshot,
)
from tests.support.factories import write_dataset, write_text, zip_directory
from tests.support.servers import (
    SARSYNTH,
    Server,
    Service,
    build_environment,
    find_free_port,
    start_service,
)

BOX = {"cx": 30, "cy": 32, "w": 20, "h": 8, "angle_deg": 15, "label": "ship"}
FAST_REQUEST = {"model": "ships", "width": 64, "height": 64, "steps": 2, "boxes": [BOX]}


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    """A service with only the bundled models."""
    with start_service(tmp_path_factory.mktemp("page_input_home")) as api:
        yield api


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """A zipped dataset of six 96 x 80 images with the classes ship and buoy."""
    return zip_directory(write_dataset(tmp_path_factory.mktemp("page_input_data")))


@pytest.fixture(scope="module")
def browser():
    with launch_browser() as browser:
        yield browser


@pytest.fixture
def page(api, browser):
    with open_page(browser, api) as page:
        wait_for_view(page, "Generate")
        yield page


def wait_for_view(page, heading):
    expect(page.get_by_role("heading", name=heading, level=1)).to_be_visible()


def navigate_to(page, view_name):
    page.get_by_role("navigation").get_by_role("link", name=view_name).click()
    wait_for_view(page, view_name)


def type_text(page, label, text):
    """Replace the field's text, one keystroke at a time."""
    field = page.get_by_label(label, exact=True)
    field.press("Control+a")
    field.press_sequentially(text)
    return field


def get_boxes(page):
    return get_curl_request(page)["boxes"]


def test_box_table_preserves_typed_values(page):
    click_button(page, "Add a box")
    cases = [
        ("length", "w", "15"),
        ("width", "h", "1.25"),
        ("angle", "angle_deg", "-30"),
        ("x", "cx", "10.05"),
    ]
    for label, name, text in cases:
        assert type_text(page, label, text).input_value() == text
        assert get_boxes(page)[0][name] == float(text)


def test_box_table_blocks_submission_of_invalid_value(page):
    click_button(page, "Add a box")
    field = type_text(page, "length", "0.5")
    type_text(page, "Seed", "3")
    click_button(page, "Generate")
    expect(field).to_be_focused()
    assert field.input_value() == "0.5"


@pytest.mark.parametrize("viewport_width", [800, 1024])
def test_canvas_keeps_its_bounds_when_first_box_is_drawn(page, viewport_width):
    page.set_viewport_size({"width": viewport_width, "height": 768})
    expected_bounds = page.locator("rect.background").bounding_box()
    drag_pointer(page, (100, 100), (160, 120))
    assert page.locator("rect.background").bounding_box() == expected_bounds
    assert get_boxes(page)[0]["w"] == pytest.approx(60, abs=2)
    save_screenshot(page, f"editor_{viewport_width}")


def test_rotation_handle_of_unfocused_box_is_reachable(page):
    drag_pointer(page, (100, 100), (160, 120))
    page.get_by_label("Seed").click()
    page.mouse.move(*get_screen_point(page, 130, 104))
    page.mouse.move(*get_screen_point(page, 181, 108), steps=20)
    drag_pointer(page, (181, 110), (130, 200))
    (box,) = get_boxes(page)
    assert box["angle_deg"] == pytest.approx(90, abs=2)


def test_editor_clamps_dragged_box_and_reports_box_outside_slice(page):
    drag_pointer(page, (100, 100), (160, 120))
    drag_pointer(page, (130, 110), (600, 110))
    assert get_boxes(page)[0]["cx"] == 512
    warning = page.get_by_text("Box center outside")
    assert warning.count() == 0
    type_text(page, "Slice width", "256")
    expect(warning).to_contain_text("512 slice: table row 1")
    assert get_boxes(page)[0]["cx"] == 512


def test_editor_undoes_and_redoes_drag_typing_and_clear(page):
    states = [get_boxes(page)]
    for edit in (
        lambda: drag_pointer(page, (100, 100), (160, 120)),
        lambda: drag_pointer(page, (130, 110), (230, 210)),
        lambda: type_text(page, "length", "125"),
        lambda: click_button(page, "Clear"),
    ):
        edit()
        assert get_boxes(page) != states[-1]
        states.append(get_boxes(page))
    assert states.pop() == []
    for expected in reversed(states):
        page.keyboard.press("Control+z")
        assert get_boxes(page) == expected
    click_button(page, "Redo")
    assert get_boxes(page) == states[1]


def test_draft_and_job_persist_and_curl_command_reproduces_slice(page, api):
    page.get_by_label("Model").select_option("ships")
    page.get_by_label("sea", exact=True).check()
    drag_pointer(page, (20, 20), (50, 32))
    page.get_by_text("More options").click()
    for label, text in {
        "Slice width": "64",
        "Slice height": "72",
        "Slices": "1",
        "Sampling steps": "2",
    }.items():
        type_text(page, label, text)
    expected_request = get_curl_request(page)
    with page.expect_response("**/v1/generations"):
        click_button(page, "Generate")
    page.locator("section a").wait_for()
    page.reload()
    wait_for_view(page, "Generate")
    navigate_to(page, "Models")
    navigate_to(page, "Generate")
    expect(page.locator("figcaption")).to_have_text(f"seed {expected_request['seed']}, sea")
    expect(page.get_by_label("Slice height")).to_have_value("72")
    expect(page.get_by_label("sea", exact=True)).to_be_checked()
    assert get_curl_request(page) == expected_request
    save_screenshot(page, "restored_draft")

    page_job = api.get("/v1/jobs?limit=1").json()["items"][0]
    results = page_job["result"], api.run_job("/v1/generations", **expected_request)
    page_image, curl_image = (api.get(result["slices"][0]["image_url"]) for result in results)
    assert page_image.content == curl_image.content

    click_button(page, "Generate")
    expect(page.locator("pre")).not_to_contain_text(str(expected_request["seed"]))
    expect(page.locator("figcaption")).to_contain_text(f"seed {get_curl_request(page)['seed']}")


def test_job_request_reopens_in_generate_view_after_result_is_deleted(page, api):
    request = FAST_REQUEST | {"prompt": "sea", "seed": 7, "count": 1, "clutter": 1, "guidance": 2}
    job_path = api.submit_job("/v1/generations", **request)
    api.delete(
        f"/v1/datasets/{api.wait_for_job(job_path)['result']['dataset_id']}"
    ).raise_for_status()
    drag_pointer(page, (10, 10), (40, 20))
    (drawn_box,) = get_boxes(page)
    page.goto("/#" + job_path.removeprefix("/v1"))
    expect(page.get_by_text("The dataset that this job created was deleted.")).to_be_visible()
    page.get_by_role("link", name="Open in Generate").click()
    expect(page.get_by_text("The slices of the last job were deleted.")).to_be_visible()
    assert get_curl_request(page) == request | {"boxes": [BOX | {"difficult": False}]}
    expect(page.get_by_role("alert")).to_be_hidden()
    click_button(page, "Undo")
    assert get_boxes(page) == [drawn_box | {"label": "ship"}]


def test_changing_model_and_back_restores_labels_and_tags(page):
    click_button(page, "Add a box")
    page.get_by_label("road").check()
    expected_request = get_curl_request(page)
    page.get_by_label("Model").select_option("ships")
    assert get_boxes(page)[0]["label"] == "ship"
    expect(page.get_by_text("The model ships has no class vehicle")).to_be_visible()
    page.reload()
    page.get_by_label("Model").select_option("vehicles")
    assert get_curl_request(page) == expected_request
    expect(page.get_by_text("has no class")).to_be_hidden()


def test_request_with_layouts_reopens_and_keeps_the_drawing(page, api):
    click_button(page, "Add a box")
    corner_box = {"corners": [[10, 10], [40, 10], [40, 20], [10, 20]]}
    layouts = [{"boxes": [corner_box]}, {"boxes": [BOX], "prompt": "sea"}]
    job_path = api.submit_job("/v1/generations", **FAST_REQUEST | {"boxes": None}, layouts=layouts)
    job = api.wait_for_job(job_path)
    page.goto(f"/#/generate?job={job['id']}")
    expect(page.get_by_text("This request uses the job's layouts (2)")).to_be_visible()
    with page.expect_response("**/v1/generations") as response:
        click_button(page, "Generate")
    assert response.value.json()["spec"] == job["spec"]
    click_button(page, "Draw boxes instead")
    assert len(get_boxes(page)) == 1


def test_scene_selects_model_with_its_classes_and_persists(page, api, archive):
    dataset_id = api.upload(archive)
    page.goto(f"/#/generate?dataset={dataset_id}&sample=2")
    expect(page.get_by_label("Model")).to_have_value("ships")
    type_text(page, "Slice width", "72")
    page.reload()
    expect(page.get_by_label("Slice width")).to_have_value("72")
    assert get_curl_request(page)["scene"]["sample"] == 2
    click_button(page, "Use a blank canvas")
    assert "scene" not in get_curl_request(page)


def test_gallery_gives_each_class_a_color_and_a_legend_entry(page, api, archive):
    page.goto(f"/#/datasets/{api.upload(archive)}")
    expect(page.get_by_role("list", name="Classes").locator("li")).to_have_text(["buoy", "ship"])
    script = "rects => rects.map(rect => [rect.textContent, getComputedStyle(rect).stroke])"
    pairs = {tuple(pair) for pair in page.locator(".tile rect").evaluate_all(script)}
    assert len(pairs) == len({color for _, color in pairs}) == 2


def test_unsaved_edits_survive_back_navigation_and_block_export(page, api, archive):
    page.goto(f"/#/datasets/{api.upload(archive)}")
    page.locator(".tile").first.click()
    type_text(page, "Tags", "storm")
    click_button(page, "Close")
    page.go_back()
    wait_for_view(page, "Generate")
    page.go_forward()
    expect(page.locator(".tile.edited")).to_have_count(1)
    click_button(page, "Export")
    expect(page.get_by_role("alert")).to_contain_text("Cannot export with unsaved changes (1)")
    save_screenshot(page, "unsaved_edits")
    click_button(page, "Discard changes")
    expect(page.locator(".tile.edited")).to_have_count(0)
    with page.expect_download():
        click_button(page, "Export")


def test_upload_continues_across_route_changes(page, archive):
    pending_routes = []
    page.route("**/v1/datasets", lambda route: pending_routes.append(route))
    navigate_to(page, "Datasets")
    file = {"name": "harbor.zip", "mimeType": "application/zip", "buffer": archive}
    page.get_by_label("Drop a zip here").set_input_files(file)
    navigate_to(page, "Models")
    navigate_to(page, "Datasets")
    expect(page.get_by_text("Uploading harbor.zip")).to_be_visible()
    pending_routes.pop().continue_()
    wait_for_view(page, "harbor")


def test_outage_is_displayed_and_cleared_after_recovery(browser, tmp_path):
    port = find_free_port()
    command = [*SARSYNTH, "serve", "--port", str(port), "--no-worker"]
    with (
        Service(port) as api,
        Server(command, api.is_up, env=build_environment(tmp_path)) as server,
        open_page(browser, api) as page,
    ):
        page.goto("/#" + api.submit_job("/v1/generations", **FAST_REQUEST).removeprefix("/v1"))
        expect(page.get_by_text("queued")).to_be_visible()
        server.process.kill()
        server.process.wait()
        expect(page.get_by_text("Connection to the service lost")).to_be_visible()
        click_button(page, "Cancel")
        expect(page.get_by_role("alert")).to_contain_text("Cannot connect to the service")
        page.get_by_role("navigation").get_by_role("link", name="Jobs").click()
        expect(page.locator("main")).to_be_empty()
        with server:
            wait_for_view(page, "Jobs")
            expect(page.get_by_text("queued")).to_be_visible()
            expect(page.get_by_role("alert")).to_be_hidden()


def test_job_form_preserves_input_across_kinds_and_reloads(page, api, archive):
    dataset_id = api.upload(archive)
    api.upload(archive, name="newer")
    navigate_to(page, "Jobs")
    page.locator("[name=dataset_id]").select_option(dataset_id)
    type_text(page, "Time budget (minutes)", "15")
    page.get_by_label("New job").select_option("Filtering")
    page.get_by_role("checkbox", name="audit").check()
    page.reload()
    expect(page.get_by_role("checkbox", name="audit")).to_be_checked()
    page.get_by_label("New job").select_option("Augmentation")
    expect(page.get_by_label("Time budget (minutes)", exact=True)).to_have_value("15")
    expect(page.locator("[name=dataset_id]")).to_have_value(dataset_id)


def test_job_form_displays_preset_defaults_and_sends_empty_filter_list(page, api, archive):
    page.goto(f"/#/jobs?dataset={api.upload(archive)}")
    page.get_by_text("More options").click()
    for name, steps in (("svddd", ["clarity", "hsgagm", "influence"]), ("default", ["audit"])):
        page.get_by_label("Preset").select_option("" if name == "default" else name)
        preset = CURATION_PRESETS[name]
        clarity_drop = page.get_by_label("Clarity: fraction to drop")
        expect(clarity_drop).to_have_attribute("placeholder", str(preset.clarity_drop))
        filters = page.get_by_role("group", name="Filters")
        expect(filters.locator("label:has(:checked)")).to_have_text(steps)
    expect(page.get_by_label("Synthetic slices")).to_have_attribute("placeholder", "200")
    for checkbox in filters.get_by_role("checkbox").all():
        checkbox.uncheck()
    type_text(page, "buoy", "2.5")
    # The service rejects this pair, so no training starts.
    type_text(page, "Synthetic slices", "4")
    type_text(page, "Synthetic-to-real ratio", "1")
    with page.expect_request("**/v1/augmentations") as request:
        click_button(page, "Start")
    spec = request.value.post_data_json
    del spec["dataset_id"]
    assert spec == {"steps": [], "class_weights": {"buoy": 2.5}, "count": 4, "ratio": 1}
    expect(page.get_by_role("alert")).to_contain_text("“Synthetic-to-real ratio” or “Synthetic")


def test_job_form_covers_every_job_kind_in_plain_text(page, api, archive):
    page.goto(f"/#/jobs?dataset={api.upload(archive)}")
    wait_for_view(page, "Jobs")
    job_kinds = [
        path.removeprefix("/v1/").removesuffix("s").capitalize()
        for path, operations in api.get("/openapi.json").json()["paths"].items()
        if path.count("/") == 2 and "202" in operations.get("post", {}).get("responses", {})
    ]
    job_kinds.remove("Generation")
    assert "Splitting" in job_kinds
    for kind in job_kinds:
        page.get_by_label("New job").select_option(kind)
        markup = page.locator(".panel").inner_html()
        assert not any(text in markup for text in ("[object", "`", "undefined")), kind
    page.get_by_label("New job").select_option("Training")
    type_text(page, "Model name", "two words").press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Model name: Expected a short name")


def test_job_views_display_renamed_dataset_and_warnings(page, api, archive):
    dataset_id = api.upload(archive)
    page.goto(f"/#/datasets/{dataset_id}")
    click_button(page, "Rename")
    page.keyboard.type("<b>quay\n")
    wait_for_view(page, "<b>quay")
    # A split of one image lacks one of the two classes.
    warning = api.run_job("/v1/splittings", dataset_id=dataset_id)["warnings"][0]
    navigate_to(page, "Jobs")
    row = page.locator("tbody tr").first
    expect(row.get_by_role("link")).to_have_text(["Splitting", "<b>quay", "<b>quay-split"])
    expect(row).to_contain_text(warning)
    row.get_by_role("link", name="Splitting").click()
    expect(page.locator(".warning").first).to_have_text(warning)
    expect(page.locator(".status")).to_have_text("succeeded with warnings")


def test_rejected_upload_is_retried_with_import_option(page, tmp_path):
    write_dataset(tmp_path)
    write_text(tmp_path / "labelTxt/0.txt", "5 5 5 5 5 5 5 5 ship 0")
    navigate_to(page, "Datasets")
    file = {"name": "pier.zip", "mimeType": "application/zip", "buffer": zip_directory(tmp_path)}
    page.get_by_label("Drop a zip here").set_input_files(file)
    expect(page.get_by_role("alert")).to_contain_text("no area")
    page.get_by_text("Import options").click()
    page.get_by_label("Skip invalid boxes").check()
    click_button(page, "Upload it again")
    expect(page.get_by_text("Skipped boxes (1)")).to_be_visible()


def test_api_reference_loads_only_from_the_service(page):
    page.get_by_role("link", name="API").click()
    expect(page.get_by_text("/v1/generations")).to_be_visible()
