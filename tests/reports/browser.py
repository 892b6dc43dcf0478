"""A report in Chromium, with the network off."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support import program

SCREEN = {"width": 1366, "height": 768}


@contextmanager
def chromium():
    executable = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@contextmanager
def opened(browser, path):
    """Fails unless every chart draws, with no request and no word on the console."""
    complaints = []

    def block(route):
        complaints.append(route.request.url)
        route.abort()

    # Far from UTC, so that local time on an axis would show.
    page = browser.new_page(viewport=SCREEN, offline=True, timezone_id="Asia/Kolkata")
    page.route(lambda url: url != path.as_uri(), block)
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    try:
        page.goto(path.as_uri())
        for chart in page.locator(".chart").all():
            chart.locator("svg .role-mark path").first.wait_for(state="attached")
        yield page
    finally:
        page.close()
        assert not complaints


def bottom_of_answers(page):
    box = page.locator(".answers").last.bounding_box()
    return box["y"] + box["height"]
