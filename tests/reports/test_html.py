import re

import altair as alt
import pytest

from rackbench.reports.charts.specs import chart_spec
from rackbench.reports.content.parts import FULL, describe
from rackbench.reports.html import render_html
from rackbench.reports.sections import Chart
from tests.reports.browser import SCREEN, bottom_of_answers, chromium, opened
from tests.reports.examples import nothing_found, ramp

MARKUP = "</script><i>'\"\\ ${1}{{2}}[a.b]<!--&amp;"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def report(browser, tmp_path):
    def open_report(*findings):
        path = tmp_path / "report.html"
        path.write_text(render_html([describe(each, FULL) for each in findings]), encoding="utf-8")
        return opened(browser, path)

    return open_report


def test_both_racks_answers_fit_the_first_screen(report):
    with report(ramp(), ramp(name="other")) as page:
        assert bottom_of_answers(page) <= SCREEN["height"]
        assert page.locator(".value").all_inner_texts() == 2 * [
            "84% load",
            "At 90% load",
            "At most 17.5 kW",
            "131.42 USD",
        ]
        assert page.locator(".chart svg").count() == 10
        assert "SIMULATED" in page.locator("header").inner_text()
        assert all(text.startswith("Simulated") for text in page.locator("figcaption").all_inner_texts())


def test_timeline_is_in_utc_shows_gaps_and_zooms_all_panels_together(report):
    with report(ramp()) as page:
        timeline = page.locator(".chart").first

        def ticks():
            axes = timeline.locator(".role-axis-label").all_text_contents()
            return [re.findall(r"\d\d:\d\d", axis) for axis in axes if ":" in axis]

        before = ticks()
        assert before[0] == before[1]
        assert before[0][:2] == ["14:00", "14:05"]
        assert "Throttling begins" in timeline.locator("svg").text_content()
        lines = timeline.locator(".mark-line path").all()
        assert [line.get_attribute("d").count("M") for line in lines] == [2, 2, 2]

        timeline.hover(position={"x": 400, "y": 220})
        page.keyboard.down("Control")
        page.mouse.wheel(0, -600)
        timeline.get_by_text("14:00", exact=True).first.wait_for(state="hidden")
        assert ticks()[0] == ticks()[1] != before[0]


def test_users_text_stays_text(report):
    with report(ramp(MARKUP)) as page:
        assert page.locator("i").count() == 0
        assert page.locator("h2").first.inner_text().startswith(f"hall{MARKUP}")
        assert f"pdu-b was silent for 100 s.{MARKUP}" in page.locator("li").all_inner_texts()
        drawn = page.locator(".chart svg").all_text_contents()
        assert len(drawn) == 5
        assert all("</script><i>" in text for text in drawn)


def test_absent_findings_give_their_reasons(report):
    findings = nothing_found()
    with report(findings) as page:
        assert page.locator(".explanation").all_inner_texts() == [
            reason.replace("`", "") for reason in findings.missing.values()
        ]
        assert page.locator("h3").count() == 0
        assert "simulated" not in page.locator("body").inner_text().lower()


def test_charts_follow_the_vega_lite_schema():
    blocks = [block for section in describe(ramp(), FULL).sections for block in section.blocks]
    specs = [chart_spec(block.plot) for block in blocks if isinstance(block, Chart)]
    assert len(specs) == 5
    for spec in specs:
        (alt.VConcatChart if "vconcat" in spec else alt.LayerChart).validate(spec)
