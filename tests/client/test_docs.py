"""Runs the code blocks of the README and the docs as a reader would: in order, in an empty folder.

A `text` block after one is what it must print. A block after `<!-- needs: ... -->` wants something that
a test does not have, such as a robot, so it is only compiled. The server has a made-up language model
behind it. Python and plain `demur` commands run in this process, which saves importing Demur for each.
"""

import contextlib
import io
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from threadpoolctl import threadpool_limits
from typer.testing import CliRunner

from demur.cli import cli

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
GUIDES = sorted(ROOT.glob("docs/guides/*.md"))
BLOCK = re.compile(
    r"(<!-- needs: [^\n]+ -->\n)?```(python|sh|js)\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL
)

# Any failure ends the block, and a server that the block started ends with it.
STRICT_SHELL = """
set -e -o pipefail
trap 'kill $(jobs -p) 2> /dev/null || true; wait' EXIT
curl() { command curl --noproxy '*' -sS --fail-with-body "$@"; }
"""
PLAIN_COMMAND = re.compile(r"demur [^$|&>\\]+|export \w+=[^$\s]+")


def name_of(page):
    return str(page.relative_to(ROOT).with_suffix("")).removeprefix("docs/")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def check_syntax(language, code):
    if language == "python":
        compile(code, "<block>", "exec")
    elif language == "sh":
        subprocess.run(["bash", "-n", "-c", code], check=True)
    elif shutil.which("node"):
        subprocess.run(["node", "--input-type=module", "--check"], input=code, text=True, check=True)


def run_python(code, namespace):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(code, namespace)
    return printed.getvalue()


def run_shell(code, monkeypatch):
    lines = code.splitlines()
    if not all(map(PLAIN_COMMAND.fullmatch, lines)):
        return subprocess.check_output(["bash", "-c", STRICT_SHELL + code], text=True)
    printed = ""
    for line in lines:
        program, *arguments = shlex.split(line, comments=True)
        if program == "export":
            monkeypatch.setenv(*arguments[0].split("=", 1))
        else:
            result = CliRunner().invoke(cli, arguments, catch_exceptions=False)
            assert result.exit_code == 0, result.output
            printed += result.stdout
    return printed


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=name_of
)
def test_the_blocks_run_and_print_what_the_page_says(page, server, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("DEMUR_DATABASE_URL", f"sqlite:///{tmp_path}/default.sqlite3")
    namespace = {"__name__": "__main__"}
    for needs, language, code, expected in BLOCK.findall(page.read_text("utf-8")):
        if needs:
            check_syntax(language, code)
            continue
        code = code.replace("8700", str(free_port()))  # the port of a server that a block starts itself
        code = re.sub(r"(localhost|127\.0\.0\.1):8000", f"127.0.0.1:{server.port}", code)
        code = code.replace("Client()", f"Client({server.url!r})")
        with threadpool_limits(1):  # threads only wait for each other while other tests fill the cores
            printed = run_python(code, namespace) if language == "python" else run_shell(code, monkeypatch)
        if expected:
            assert printed.split() == expected.split(), f"{code}\nprinted\n{printed}"


def anchors_of(page):
    """Return the anchors that a repository's viewer gives the page's headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [ROOT / "CHANGELOG.md", *PAGES], ids=name_of)
def test_every_link_leads_somewhere_in_the_repository(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]+))?\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            assert anchor in anchors_of(target)


def test_every_file_that_a_page_names_exists():
    text = "\n".join(page.read_text("utf-8") for page in PAGES)
    paths = re.findall(r"(?<![\w/])(?:benchmarks|deploy|docs|examples|openapi|tests)/[\w./-]*\w", text)
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_development_page_names_only_modules_that_exist():
    sources = [path for folder in ("app", "core", "client", "tests") for path in ROOT.glob(f"{folder}/**/*")]
    endings = "\n".join(path.as_posix() for path in [*sources, *ROOT.iterdir(), *ROOT.glob("docs/*")]) + "\n"
    named = re.findall(r"`([\w/]+\.py|[\w/]+/)`", (ROOT / "docs" / "development.md").read_text("utf-8"))
    missing = {name for name in named if f"/{name.rstrip('/')}\n" not in endings}
    assert missing <= {"guarantees/workload.py", "site/"}  # the reader makes these


@pytest.mark.parametrize("guide", GUIDES, ids=name_of)
def test_a_guide_can_be_read_in_five_minutes(guide):
    text = guide.read_text("utf-8")
    prose = re.sub(r"```.*?```", "", text, flags=re.DOTALL)
    assert len(prose.split()) <= 750
    assert len(text.splitlines()) <= 135
