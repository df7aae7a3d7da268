"""The HTML report, as a file and in a browser."""

import json
import re
import shutil
import subprocess
from html import unescape

import pytest

import specmodel as sm

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser")
#: Inspects the report from a separate page, since its content security policy forbids scripts.
PROBE_PAGE = """<iframe src="report.html" width="1200" onload="
  const page = this.contentDocument, root = page.documentElement;
  document.body.textContent = JSON.stringify({
    title: page.title, text: page.body.textContent, overflows: root.scrollWidth > root.clientWidth,
    widest: Math.max(...[...page.querySelectorAll('td')].map(cell => cell.offsetWidth)),
    headings: page.querySelectorAll('h1').length, scripts: page.scripts.length,
    images: [...page.images].map(image => image.naturalWidth),
    requests: this.contentWindow.performance.getEntriesByType('resource').length})"></iframe>"""


def extract_text(html):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", html)).split())


def test_report_has_model_declared_analyses_and_provenance(cli, examples, tmp_path):
    result = cli("report", examples / "h4l.json", "-o", tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text()
    assert result.status == 0
    for expected in (
        "Poisson(25 | s + b)",
        "No problems were found",
        "signal_interval (interval)",
        "lower 10.899",
        "z 4.1288",
        sm.digest(sm.load(examples / "h4l.json")),
    ):
        assert expected in extract_text(html)
    assert html.count("<figure>") >= 4 and str(examples) not in html
    assert all(re.match("#|data:", target) for target in re.findall('(?:src|href)="(.*?)"', html))


def test_findings_and_failures_are_on_page(cli, examples, tmp_path):
    spec = json.loads((examples / "h4l.json").read_text())
    spec |= {"analyses": {"test": {"type": "gof"}}, "results": {}}
    spec["parameters"]["spare"] = {"value": 1}
    (path := tmp_path / "spec.json").write_text(json.dumps(spec))
    result = cli("report", path, "-o", tmp_path / "report.html")
    text = extract_text((tmp_path / "report.html").read_text())
    assert result.status == 1 and "nothing to test" in result.err
    assert "/parameters/spare" in text and "No answer: the model has as many" in text
    assert cli("report", path, "-o", path).status == 2 and json.loads(path.read_text()) == spec


def test_names_are_escaped_in_terminal(cli, markup_spec, tmp_path):
    (path := tmp_path / "spec.json").write_text(json.dumps(markup_spec))
    out = cli("impacts", path).out
    assert "[bold]" in out and r"bell\x07" in out and "\a" not in out


@pytest.mark.skipif(not BROWSER, reason="Chromium is not installed")
def test_page_in_browser(markup_spec, tmp_path):
    markup_spec["parameters"]["long_" * 40] = {"constraint": "unit_normal"}
    result = sm.report(markup_spec, tmp_path / "report.html")
    assert set(result.results) >= {"yields", "fit", "gof", "impacts", "significance", "limit"}
    (tmp_path / "probe.html").write_text(PROBE_PAGE)
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--allow-file-access-from-files"]
    flags += ["--disable-background-networking", f"--user-data-dir={tmp_path / 'profile'}"]
    command = [BROWSER, *flags, "--dump-dom", (tmp_path / "probe.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    page_state = json.loads(unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))
    assert page_state["title"] == markup_spec["name"]
    assert (page_state["headings"], page_state["scripts"], page_state["requests"]) == (1, 0, 0)
    assert len(page_state["images"]) == result.html.count("<figure>") >= 8 and all(
        page_state["images"]
    )
    assert not page_state["overflows"] and page_state["widest"] < 600
    for name in ("<script>", "[bold]", "$x^$", "<img src=x>", "<b>", markup_spec["description"]):
        assert name in page_state["text"]
