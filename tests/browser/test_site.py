"""The bundled site in Chromium, served on localhost. A request for anything else is refused and fails the test."""

import functools
import re
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect, sync_playwright

from harness.dashboard.__main__ import main
from tests.figures.synthetic import GPU, MARKUP, recorded_project

BENCHMARK = "suite.linear_sde.track_seconds_per_trajectory"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
NO_LOOKUPS = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    repo, site = recorded_project(tmp_path_factory.mktemp("repo"), commits=2), tmp_path_factory.mktemp("site")
    assert main(["--results", str(repo / "results"), "--repo", str(repo), "--out", str(site), "--offline"]) == 0
    for file in (*site.glob("*.html"), *site.rglob("*.css")):
        remote = r"""(?:<(?:script|link|img|iframe)\b[^<>]*(?:src|href)=|url\(|@import )["']?(?:https?:)?//"""
        assert not re.search(remote, file.read_text(encoding="utf-8")), f"{file.name} loads from elsewhere"
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(QuietHandler, directory=site)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="module")
def chromium(address):
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert path, "no Chromium on PATH; on Debian: apt-get install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*QUIET, NO_LOOKUPS])


@pytest.fixture
def page(chromium, address):
    page, faults = chromium.new_page(viewport={"width": 1400, "height": 900}), []
    page.route(lambda url: not url.startswith(address), lambda route: (faults.append(route.request.url), route.abort()))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("dialog", lambda dialog: (faults.append(f"a script ran: {dialog.message}"), dialog.dismiss()))
    page.on("response", lambda answer: answer.ok or faults.append(answer.url))
    yield page
    page.close()
    assert faults == []


def test_the_grid_draws_a_benchmark_and_opens_its_graph(page, address):
    page.goto(address)
    tile = page.locator(f'#summarygrid-display a[href="#{BENCHMARK}"]').first
    tile.scroll_into_view_if_needed()
    expect(tile.locator("canvas").first).to_be_visible()
    tile.click()
    expect(page.locator("#main-graph canvas").first).to_be_visible()
    expect(page.locator("#graphdisplay-navigation")).to_contain_text(GPU.machine)


def test_a_graph_holds_the_stored_times(page, address):
    page.goto(f"{address}#{BENCHMARK}?x-axis=commit&p-entrant='cupy%2Fcuda'&p-log2_n=23")
    expect(page.locator("#main-graph canvas").first).to_be_visible()
    lines = page.evaluate("$('#main-graph').data('plot').getData().map(line => line.data.map(point => point[1]))")
    # The cost model: 3.3 ns for 1000 steps of a trajectory, of which this takes 256 at twice the work.
    assert lines == [pytest.approx([3.3e-9 * 0.256 * 2] * 2, rel=0.04)]


def test_the_list_and_the_regressions_load(page, address):
    page.goto(f"{address}#/summarylist")
    expect(page.locator("#summarylist-body")).to_contain_text("cupy/cuda")
    page.get_by_role("link", name="Regressions", exact=True).click()
    expect(page.locator("#regressions-display")).to_be_visible()


def test_the_report_is_one_click_away_and_needs_no_other_file(page, address):
    page.goto(address)
    page.get_by_role("link", name="Report", exact=True).click()
    expect(page).to_have_title("odefleet report")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.reload()
    assert requests == [f"{address}report.html"]
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert widths and min(widths) > 500
    page.get_by_role("link", name="asv dashboard").click()
    expect(page.locator("#summarygrid-display")).to_be_visible()


def test_stored_markup_is_shown_as_text(page, address):
    page.goto(f"{address}report.html")
    expect(page.get_by_role("cell", name=MARKUP, exact=True).first).to_be_visible()
    assert page.locator("script, img:not([src^='data:'])").count() == 0


def test_the_report_fits_a_phone(page, address):
    page.set_viewport_size({"width": 400, "height": 800})
    page.goto(f"{address}report.html")
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
