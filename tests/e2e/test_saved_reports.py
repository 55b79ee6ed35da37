"""Saved reports against their published schema, and the HTML page in a real browser."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import jsonschema
import pytest

ROOT = Path(__file__).resolve().parents[2]
REPORTS = ROOT / "tests/fixtures/reports"
PHONE = """<iframe src="report.html" width="360" height="700" onload="
  const page = this.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  document.title = JSON.stringify({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    background: getComputedStyle(page.body).backgroundColor,
    lines: all('polyline').filter(line => line.getBoundingClientRect().width > 200).length,
    smallest: Math.min(...all('small, td').map(text => parseFloat(getComputedStyle(text).fontSize))),
    fetched: this.contentWindow.performance.getEntriesByType('resource').length,
  })"></iframe>"""


@pytest.mark.parametrize("path", sorted(REPORTS.iterdir()), ids=lambda path: path.name)
def test_a_saved_report_meets_its_schema(path):
    schema = ROOT / "docs" / ("data.schema.json" if "data" in path.name else "report.schema.json")
    jsonschema.validate(json.loads(path.read_text()), json.loads(schema.read_text()))


@pytest.mark.parametrize(
    ("scheme", "background"), [(1, "rgb(255, 255, 255)"), (0, "rgb(20, 24, 29)")], ids=["light", "dark"]
)
def test_the_page_fits_a_phone_and_fetches_nothing(tmp_path, scheme, background):
    chromium = shutil.which("chromium") or pytest.skip("needs chromium on the PATH")
    render = [os.environ["STALLCHECK_BINARY"], "report", REPORTS / "v1-run.json", "--html", tmp_path / "report.html"]
    subprocess.run(render, check=True, capture_output=True)
    (tmp_path / "phone.html").write_text(PHONE)
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--allow-file-access-from-files", f"--blink-settings=preferredColorScheme={scheme}", "--dump-dom"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    shown = subprocess.run(
        [chromium, *flags, (tmp_path / "phone.html").as_uri()], capture_output=True, text=True, timeout=120
    )
    page = json.loads(re.search("<title>(.*)</title>", shown.stdout)[1])
    assert (page["overflow"], page["background"], page["fetched"]) == (0, background, 0)
    assert page["lines"] >= 3 and page["smallest"] >= 12
