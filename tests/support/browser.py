"""Playwright helpers for the tests of the web page.

If SARSYNTH_TEST_SCREENSHOTS names a directory, `save_screenshot` writes each view there.
"""

import json
import os
import shlex
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from tests.support.servers import find_executable

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--no-first-run",
]

expect.set_options(timeout=120_000)


@contextmanager
def launch_browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=find_executable("chromium"), args=CHROMIUM_FLAGS
        )


@contextmanager
def open_page(browser, service):
    """Yield a page at `/`. A script error, a dialog or a request to another host fails the test."""
    errors = []
    base_url = str(service.base_url)

    def reject_dialog(dialog):
        errors.append(dialog.message)
        dialog.dismiss()

    def check_request_origin(request):
        if base_url not in request.url:
            errors.append(request.url)

    with browser.new_context(
        base_url=base_url,
        permissions=["clipboard-read", "clipboard-write"],
        viewport={"width": 1280, "height": 800},
    ) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", reject_dialog)
        page.on("request", check_request_origin)
        page.goto("/")
        yield page
    assert not errors


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def save_screenshot(page, name):
    """Assert that every image loads, then save `name`.png if screenshots are enabled."""
    expect(page.locator("image:not([href]), img:not([src])")).to_have_count(0)
    if output_directory := os.environ.get("SARSYNTH_TEST_SCREENSHOTS"):
        page.screenshot(path=Path(output_directory, f"{name}.png"), full_page=True)


def get_curl_request(page):
    """Return the JSON body of the curl command in the Generate view."""
    return json.loads(shlex.split(page.locator("pre").text_content())[-1])


def get_screen_point(page, x, y):
    """Convert a point in the pixels of a 512 x 512 slice to viewport coordinates."""
    bounds = page.locator("rect.background").bounding_box()
    return bounds["x"] + x * bounds["width"] / 512, bounds["y"] + y * bounds["height"] / 512


def drag_pointer(page, start, end):
    """Drag from `start` to `end`, both (x, y) in the pixels of a 512 x 512 slice."""
    screen_start, screen_end = get_screen_point(page, *start), get_screen_point(page, *end)
    page.mouse.move(*screen_start)
    page.mouse.down()
    page.mouse.move(*screen_end, steps=4)
    page.mouse.up()
