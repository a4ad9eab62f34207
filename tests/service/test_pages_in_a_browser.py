"""The pages in Chromium. Set SCREENSHOTS to a folder to keep a picture of each, wide and narrow."""

import os
import shutil
import socket
import sqlite3
import subprocess
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest
import uvicorn
from gallery import calibrate, feed, refute, rewrite, values
from processes import eventually
from review_form import audit, image, many_classes, stored
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

MARKUP = (
    """</title></svg>"'><img src=x onerror=document.title=1><script>document.title=1</script>{{7*7}}&amp;"""
)

# Lists the cells and plot labels that reach out of their card or their plot.
CUT_OFF = """
return [...document.querySelectorAll(".card td, .plot text")].filter(part => {
  const inner = part.getBoundingClientRect();
  const outer = part.parentElement.closest("svg, .card").getBoundingClientRect();
  return inner.width && (inner.left < outer.left - 1 || inner.right > outer.right + 1);
}).map(part => part.textContent)
"""


@pytest.fixture(scope="module")
def browser():
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if program is None or driver is None:
        (pytest.fail if os.environ.get("REQUIRE_CHROMIUM") else pytest.skip)("Chromium is not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    for argument in (
        "--headless=new",
        "--no-sandbox",  # which root cannot have
        "--disable-dev-shm-usage",
        "--disable-background-networking",
        "--no-proxy-server",
        "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ):
        options.add_argument(argument)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chromium:
        chromium.set_script_timeout(5)
        yield chromium


@pytest.fixture
def serve(start_api, browser):
    """A server in this process, which spares each test the imports."""

    @contextmanager
    def serving(**settings):
        app = start_api(**settings).app
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, loop="asyncio"))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            thread = threading.Thread(target=server.run, args=([listener],))
            thread.start()
            try:
                eventually(lambda: server.started)
                browser.get_log("browser")
                yield f"http://127.0.0.1:{listener.getsockname()[1]}", app.state.engine
            finally:
                server.should_exit = True
                thread.join()

    return serving


def texts(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map(each => each.innerText)"
    return browser.execute_script(script, selector)


def resize(browser, width):
    screen = {"width": width, "height": 1400, "deviceScaleFactor": 1, "mobile": width < 500}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)


def check_page(browser, picture, widths=(360, 1200), n_scripts=0):
    """It is styled, fits a phone, and neither loads nor breaks anything."""
    for width in widths:
        resize(browser, width)
        assert browser.execute_script("return document.documentElement.scrollWidth") <= width
        assert browser.execute_script(CUT_OFF) == []
        if folder := os.environ.get("SCREENSHOTS"):
            browser.save_screenshot(Path(folder, f"{picture}-{width}.png"))
    assert browser.execute_script("return getComputedStyle(document.body).margin") == "0px"
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert (len(texts(browser, "script, img, iframe")), browser.get_log("browser")) == (n_scripts, [])


def follow(browser, selector):
    before = browser.current_url
    browser.find_element(By.CSS_SELECTOR, selector).click()
    eventually(lambda: browser.current_url != before, 10)


def test_none_then_one(browser, serve):
    with serve() as (url, engine):
        browser.get(url)
        check_page(browser, "none")
        command = texts(browser, "pre")[0]
        subprocess.run(command, shell=True, check=True, env={"PATH": os.environ["PATH"]}, capture_output=True)
        assert engine.status("example")["version"] == 1
        httpx.delete(f"{url}/calibrations/example", trust_env=False)

        made = calibrate(engine, "gate")
        browser.refresh()
        check_page(browser, "one")
        assert texts(browser, ".list :is(.name, .badge, .version, .promise)") == [
            "gate",
            "not yet checked",
            "version 1",
            made["statement"],
        ]
        feed(engine, "gate", 1, wrong=3)
        httpx.post(f"{url}/score", json={"calibration": "gate", "values": [0, 0, 0, 9]}, trust_env=False)
        follow(browser, ".name")
        check_page(browser, "calibration")
        assert texts(browser, ".summary :is(.badge, .live)") == ["holding", "75%"]
        sizes = [plot.size for plot in browser.find_elements(By.CSS_SELECTOR, ".plot")]
        assert [size["width"] > 300 and size["height"] > 150 for size in sizes] == [True] * 4


def test_no_number_is_cut_off_at_any_width(browser, serve):
    with serve() as (url, engine):
        near_one = {
            "values": [1 - 1e-7 * n for n in range(1, 201)],
            "segments": ["north-east", "south"] * 100,
        }
        engine.calibrate({"name": "fixed", "guarantee": "false_alarm", "inputs": near_one})
        engine.start_audit("moving", {"share": 1})
        calibrate(engine, "moving", {"segments": ["north-east", "south"] * 300}, adaptive=True)
        body = {"calibration": "fixed", "values": [2] * 12_345, "segments": "south"}
        httpx.post(f"{url}/score", json=body, trust_env=False)
        for name in ("moving", "fixed"):
            browser.get(f"{url}/ui/{name}")
            check_page(browser, name, widths=(360, 390, 720, 980))
        assert texts(browser, ".thresholds .value") == ["0.9999981", "0.999998"]


def test_a_thousand(browser, serve, database_url):
    with serve() as (url, engine):
        calibrate(engine, "gate-000")
        with closing(sqlite3.connect(database_url.removeprefix("sqlite:///"))) as store, store:
            for table in ("calibration_names", "calibration_versions"):
                (_, *rest) = store.execute(f"SELECT * FROM {table}").fetchone()
                copies = [(f"gate-{number:03}", *rest) for number in range(1, 1000)]
                store.executemany(f"INSERT INTO {table} VALUES (?{', ?' * len(rest)})", copies)
        rewrite(database_url, "gate-500", from_a_later_release=True)
        refute(engine, "gate-999")

        browser.get(f"{url}/ui")
        check_page(browser, "thousand")
        assert texts(browser, "h1") == ["2 of 1,000 calibrations need attention"]
        assert texts(browser, ".name")[:3] == ["gate-500", "gate-999", "gate-000"]
        follow(browser, "[rel=next]")
        assert texts(browser, ".name") == [f"gate-{number:03}" for number in range(48, 98)]
        browser.find_element(By.NAME, "q").send_keys("GATE-7")
        follow(browser, "button")
        follow(browser, "[rel=next]")
        assert texts(browser, ".name") == [f"gate-{number}" for number in range(750, 800)]

        browser.get(f"{url}/ui")
        assert texts(browser, ".counts a")[-1] == "998 not yet checked"
        follow(browser, ".counts .plain")
        follow(browser, "[rel=next]")
        assert texts(browser, ".name") == [f"gate-{number:03}" for number in range(50, 100)]


def test_the_browser_is_asked_for_a_key_and_keeps_it_to_no_other_use(browser, serve):
    with serve(api_key="all", score_key="read") as (url, engine):
        calibrate(engine, "gate")
        for given in ("", "me:wrong@"):
            browser.get(url.replace("//", f"//{given}") + "/ui")
            assert texts(browser, ".name") == []
        browser.execute_cdp_cmd("Page.setBypassCSP", {"enabled": True})  # so that a page can make calls
        try:
            for key, method, path in (("read", "GET", "/metrics"), ("all", "DELETE", "/calibrations/gate")):
                browser.get(url.replace("//", f"//me:{key}@") + "/ui")
                browser.get(f"{url}/ui/gate")
                assert texts(browser, "h1") == ["gate"]
                call = "return fetch(arguments[0], {method: arguments[1]}).then(reply => reply.status)"
                assert [browser.execute_script(call, *each) for each in (("/ui", "GET"), (path, method))] == [
                    200,
                    401,
                ]
        finally:
            browser.execute_cdp_cmd("Page.setBypassCSP", {"enabled": False})


def test_markup_in_every_text_stays_text(browser, serve, database_url):
    with serve() as (url, engine):
        body, long = values(), "w" * 200
        sure = [[3, 0]] * 300 + [[0, 3]] * 2
        inputs = {"logits": sure, "classes": [MARKUP, f"<b>{long}"], "context": MARKUP}
        classes = {"inputs": inputs, "labels": [MARKUP] * 302, "name": "w" * 64}
        engine.calibrate(classes | {"per_class": True})
        engine.calibrate(classes | {"name": "recall", "guarantee": "recall", "positive": MARKUP})
        calibrate(engine, "segments", {"segments": [MARKUP, long] * 299 + [f"{MARKUP}!"] * 2})
        refute(engine, "segments", segments=MARKUP)
        steps = [{"signals": {MARKUP[:60]: [value]}} for value in body["inputs"]["values"][:30]]
        engine.calibrate({"name": "signal", "inputs": {"episodes": steps}, "score": f"max_{MARKUP[:60]}"})
        calibrate(engine, "unreadable"), rewrite(database_url, "unreadable", **{MARKUP: 1})

        for path, where in (
            ("", ".meaning"),
            (f"?q={MARKUP.replace('&', '%26')}", ".card"),
            (f"/{'w' * 64}", ".context"),
            ("/recall", ".promise"),
            ("/segments", "#segments .text"),
            ("/signal", "#about"),
            ("/unreadable", ".meaning"),
        ):
            browser.get(f"{url}/ui{path}")
            check_page(browser, f"markup-{path[1:9] if '?' not in path else 'search'}", widths=[360])
            assert "<img src=x onerror=" in " ".join(texts(browser, where)), path
            assert browser.title.endswith("Demur")
        browser.get(f"{url}/ui/<img src=x>")
        assert ("<img src=x>" in texts(browser, "main")[0], texts(browser, "img")) == (True, [])


def check_review(browser, picture):
    check_page(browser, f"review-{picture}", widths=(390, 1200), n_scripts=1)
    for width in (390, 1200):  # the buttons leave room for the prediction
        resize(browser, width)
        assert browser.find_element(By.CSS_SELECTOR, ".predicted").size["width"] >= 240


def press(browser, *keys):
    webdriver.ActionChains(browser).send_keys(*keys).perform()


def saved(browser):
    """Wait for the page that follows a form, and give what it says of that."""
    eventually(lambda: texts(browser, ".notice"), 10)
    return " ".join(texts(browser, ".notice"))


@contextmanager
def other_site(html):
    """Serve one page. Give the port, and the headers of the requests that come."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.headers)
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(f'<link rel="icon" href="data:,">{html}'.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield server.server_port, requests
        finally:
            server.shutdown()


def test_labelling_by_keyboard_up_to_a_first_gate(browser, serve):
    with serve() as (url, engine):
        audit(engine, "pets", {"logits": [[4, 0, 0]] * 34, "classes": ["cat", "dog", "fox"]})
        browser.get(f"{url}/ui")
        check_page(browser, "audit-list", widths=(390, 1200))
        follow(browser, ".name")
        check_page(browser, "audit-gate", widths=(390, 1200))
        follow(browser, ".action")
        check_review(browser, "classes")

        browser.get(f"{url}/ui/pets/review?count=30&alpha=0.5")
        notes = texts(browser, ".said")
        press(browser, "2", "w", "x", "r", "k", "3", "r" * 26, Keys.ENTER)
        assert saved(browser).startswith("29 labels saved. 1 item was left out")
        labels = stored(engine, "pets")
        assert [labels.get(note) for note in notes[:5]] == [
            ("label", "dog"),
            ("correct", False),
            None,
            ("label", "fox"),
            ("label", "cat"),
        ]
        check_review(browser, "enough")
        assert texts(browser, ".command")[1].startswith(f"curl {url}/calibrate -d ")
        browser.refresh()
        assert stored(engine, "pets") == labels


def test_typing_and_ticking_by_keyboard(browser, serve):
    with serve() as (url, engine):
        street = image(("car", [50.5, 0, 160, 90], 0.9), ("dog", [0, 0, 9, 9], 0.5))
        claims = {"claims": ["The Nile is in Africa.", "It is 12 km long."], "samples": ["It is in Africa."]}
        tags = {"logits": [[3, -3, -3]], "classes": ["sea", "sky", "sand"], "activation": "sigmoid"}
        for name, inputs, keys, expected in (
            ("values", {"predictions": [[1.25, 2]], "variances": [[1, 1]]}, "-1\n2.5\n", [-1, 2.5]),
            ("many", many_classes(30, rows=1), "wkind 7\n", "Kind 7"),
            ("tags", tags, "23\n", [False, True, True]),
            ("objects", {"images": [street]}, "wr", [True, False]),
            ("empty", {"images": [image()]}, "r", []),
            ("claims", {"responses": [claims]}, "rw", [True, False]),
        ):
            audit(engine, name, inputs)
            browser.get(f"{url}/ui/{name}/review")
            press(browser, keys.replace("\n", Keys.ENTER))
            check_review(browser, name)
            press(browser, Keys.ENTER)
            assert (saved(browser).strip(), stored(engine, name)["#0"][1]) == ("1 label saved.", expected)


def test_notes_stay_text_and_the_form_needs_no_script(browser, serve):
    with serve() as (url, engine), other_site("A picture") as (port, requests):
        link = f"http://127.0.0.1:{port}/cat.png?a=1&b=\"'><b>"
        notes = [
            MARKUP,
            "Two\n\n  lines",
            "w" * 3000,
            "שלום, מה שלומך?",
            "javascript:alert(1)",
            f"{link} !",
            link,
        ]
        engine.start_audit("gate", {"share": 1})
        classes = {"logits": [[3, 0]] * 7, "classes": [MARKUP, "w" * 200], "segments": MARKUP}
        engine.score({"calibration": "gate", "notes": notes, **classes})
        browser.get(f"{url}/ui/gate/review")
        check_review(browser, "markup")
        assert (sorted(texts(browser, ".said")), texts(browser, ".said *")) == (sorted(notes), [link])
        assert (browser.title, requests) == ("Review gate · Demur", [])

        page = browser.current_window_handle
        browser.find_element(By.CSS_SELECTOR, ".said a").click()
        eventually(lambda: requests, 10)
        assert requests[0]["Referer"] is None
        (tab,) = set(browser.window_handles) - {page}
        browser.switch_to.window(tab), browser.close(), browser.switch_to.window(page)

        browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": True})
        try:
            browser.refresh()
            assert texts(browser, ".has-keys") == []
            for choice in browser.find_elements(By.CSS_SELECTOR, ".is-wrong")[:2]:
                choice.click()
            follow(browser, ".saving button")
        finally:
            browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": False})
        assert list(stored(engine, "gate").values()) == [("label", "w" * 200)] * 2


# To a name other than localhost, over plain HTTP, a browser sends Origin and no Sec-Fetch-Site.
@pytest.mark.parametrize("host", ["127.0.0.1", "demur.test"])
@pytest.mark.parametrize("keys", [{}, {"api_key": "all", "score_key": "read", "label_key": "mark"}])
def test_another_site_can_neither_submit_nor_frame_the_form(browser, serve, keys, host):
    with serve(allowed_hosts="demur.test", **keys) as (url, engine):
        (audit_id,) = audit(engine, "gate", {"values": [1]})
        page = f"{url.replace('127.0.0.1', host)}/ui/gate/review"
        for key, n_shown in (("read", 0), ("mark", 1)) if keys else ():
            browser.get(page.replace("//", f"//me:{key}@"))
            assert len(texts(browser, ".item")) == n_shown

        fields = f'<input name="item" value="{audit_id}"><input name="{audit_id}" value="wrong">'
        html = f'<form method="post" action="{page}">{fields}<button>Go</button></form><iframe src="{page}">'
        with other_site(html) as (port, _):
            for site in (host, "other.test"):
                browser.get(f"http://{site}:{port}")
                browser.switch_to.frame(0)
                assert texts(browser, ".item") == []
                browser.switch_to.default_content()
                follow(browser, "button")
                assert "Only this server's own page may submit" in browser.page_source
        assert stored(engine, "gate") == {}

        browser.get(page)
        browser.find_element(By.CSS_SELECTOR, ".is-right").click()
        follow(browser, ".saving button")
        assert stored(engine, "gate") == {"#0": ("correct", True)}
