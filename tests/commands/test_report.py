"""`report` on real recordings, read in a browser with the network off."""

import pytest

from rackbench.core.units import format_power
from tests.commands.test_mlperf import COSTS, SITE
from tests.reports.browser import SCREEN, bottom_of_answers, chromium, opened
from tests.support import rackbench, rackbench_json, sample

DELL = "measured/mlperf/dell-8node-lora"


def test_the_report_of_a_real_run_shows_the_figures_of_analyze(tmp_path):
    (tmp_path / "site.toml").write_text(SITE)
    (tmp_path / "costs.toml").write_text(COSTS)
    inputs = [sample(DELL), "--site", tmp_path / "site.toml", "--costs", tmp_path / "costs.toml"]
    found = rackbench_json("analyze", *inputs)
    rackbench("report", *inputs, "-o", tmp_path / "report.html")

    with chromium() as browser, opened(browser, tmp_path / "report.html") as page:
        assert page.locator(".value").all_inner_texts() == [
            "Not determined",
            "Not determined",
            f"At most {format_power(found['headroom']['headroom_w'])}",
            f"{found['cost']['per_training_hour']:.2f} USD",
        ]
        assert bottom_of_answers(page) <= SCREEN["height"]
        assert page.locator(".chart svg").count() == 3  # one stage makes no curve
        text = page.locator("body").inner_text()
        assert "5 hours behind" in text
        assert "simulated" not in text.lower()


@pytest.mark.parametrize(("source", "name"), [("absent", "report.html"), (DELL, "report.docx")])
def test_bad_input_leaves_an_earlier_report_as_it_was(tmp_path, source, name):
    (tmp_path / name).write_text("earlier")
    rackbench(
        "report", sample(DELL) if source == DELL else tmp_path / source, "-o", tmp_path / name, status=2
    )
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
