"""The bundled site in Chromium, served on localhost. A request for anything else is refused and fails the test."""

import functools
import re
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect, sync_playwright

from harness.dashboard.__main__ import main
from harness.dashboard.history.store import store
from harness.results import load_runs
from tests.figures.synthetic import CORPUS, GPU, MARKUP, entry, full_run, recorded_project, store_corpus

BENCHMARK = "suite.linear_sde.track_seconds_per_trajectory"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
NO_LOOKUPS = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    repo, site = recorded_project(tmp_path_factory.mktemp("repo"), commits=2), tmp_path_factory.mktemp("site")
    facts = load_runs(repo / "results")[-1].provenance
    store(full_run(facts, experiments=["precision_lorenz"], contenders=["cupy", "cubie", "diffrax"]), repo / "results")
    store_corpus(repo / "results", facts, [*CORPUS, entry(MARKUP, f"{MARKUP}/cuda", 1e-6, states=1)])
    assert main(["--results", str(repo / "results"), "--repo", str(repo), "--out", str(site), "--offline"]) == 0
    for file in (*site.glob("*.html"), *site.rglob("*.css")):
        remote = r"""(?:<(?:script|link|img|iframe)\b[^<>]*(?:src|href)=|url\(|@import )["']?(?:https?:)?//"""
        markup = re.sub(r"<script>.*?</script>", "", file.read_text(encoding="utf-8"), flags=re.DOTALL)
        assert not re.search(remote, markup), f"{file.name} loads from elsewhere"
    assert "default-src 'none'" in (site / "report.html").read_text(encoding="utf-8")  # nor can its scripts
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
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("response", lambda answer: answer.ok or faults.append(answer.url))
    yield page
    page.close()
    assert faults == []


def test_the_grid_draws_a_benchmark_and_opens_its_graph(page, address):
    page.goto(address)
    tile = page.locator(f'#summarygrid-display a[href^="#{BENCHMARK}?"]').first
    tile.scroll_into_view_if_needed()
    expect(tile.locator("canvas").first).to_be_visible()
    titles = page.locator(".benchmark-text")
    assert titles.evaluate_all("titles => titles.every(title => title.scrollWidth <= title.clientWidth)")
    tile.click()
    expect(page.locator("#log-scale")).to_have_class(re.compile("active"))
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
    page.get_by_role("link", name="asv dashboard").click()
    expect(page.locator("#summarygrid-display")).to_be_visible()


def ask(page, **choices):
    for place, name in enumerate(("hardware", "kind", "model", "size", "error")):
        if name in choices:
            page.locator("#ask select").nth(place).select_option(choices[name])
    return page.locator("#ask tbody td:first-child")


def test_the_first_screen_has_the_findings_and_a_whole_figure(page, address):
    page.goto(f"{address}report.html")
    expect(page.locator("#found")).to_contain_text("odefleet beats the fastest peer (cubie)")
    expect(page.locator("#lead .js-plotly-plot")).to_have_count(3)
    for plot in page.locator("#lead .plot").all():
        expect(plot).to_be_in_viewport(ratio=1)


def test_a_choice_changes_the_ranking_and_its_plot(page, address):
    page.goto(f"{address}report.html")
    expect(ask(page, error="1e-6")).to_have_text(["odefleet cupy", "cubie", "Diffrax"])
    assert page.evaluate("document.getElementById('precision').layout.shapes[0].x0") == 1e-6
    expect(page.locator("#precision .scatterlayer .trace")).to_have_count(3)
    expect(ask(page, kind="SDE", size="8")).to_have_text(["odefleet cupy", "odefleet jax"])
    expect(ask(page, kind="Real model", model="wide (40 states)")).to_have_text(["cubie", "odefleet cupy"])
    expect(page.locator("#precision .legendtext")).to_have_text(["odefleet cupy", "cubie"])


def test_stored_markup_is_shown_as_text(page, address):
    page.goto(f"{address}report.html")
    expect(ask(page, kind="Real model")).to_have_text([re.compile("^<img src=x")])
    expect(page.locator("#precision .legendtext")).to_contain_text("<img src=x")
    page.get_by_text("Failed cells").click()
    expect(page.get_by_role("cell", name=MARKUP, exact=True).first).to_be_visible()
    assert page.locator("img").count() == 0 and page.locator("script").count() == 2


def test_the_report_fits_a_phone_with_everything_open(page, address):
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(f"{address}report.html")
    page.locator("details").evaluate_all("all => all.forEach(details => details.open = true)")
    for plot in page.locator(".plot").all():
        plot.scroll_into_view_if_needed()
        expect(plot.locator(".scatterlayer .trace").first).to_be_attached()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_without_scripts_the_figure_and_the_tables_remain(chromium, address):
    page = chromium.new_page(java_script_enabled=False)
    page.goto(f"{address}report.html")
    expect(page.locator("#lead img")).to_be_visible()
    expect(ask(page)).to_have_text(["odefleet cupy", "cubie", "Diffrax"])
    page.get_by_text("(CPU_SDE_Linear)").click()
    page.locator("details[open] summary", has_text="Measurements").click()
    expect(page.get_by_role("cell", name="Trajectories: 8,388,608").first).to_be_visible()
    page.close()
