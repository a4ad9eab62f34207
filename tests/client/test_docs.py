"""The code blocks of the README and the guides, run as a reader would: in order, in an empty folder.

A `text` block after one is what it must print. A block after `<!-- needs: ... -->` wants something that
a test does not have, such as a robot; it is only compiled. The server has a made-up language model behind it.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(
    r"(<!-- needs: [^\n]+ -->\n)?```(python|sh|js)\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL
)
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if BLOCK.search(page.read_text("utf-8"))
]

# Runs the blocks in one namespace, so that each may use what those before it made.
READER = """
import ast, contextlib, io, subprocess, sys

names = {"__name__": "__main__"}
for language, code, expected in ast.literal_eval(sys.stdin.read()):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        if language == "python":
            exec(code, names)
        else:
            strict = "set -e; curl() { command curl --noproxy '*' -sS --fail-with-body \\"$@\\"; }\\n"
            print(subprocess.check_output(["bash", "-c", strict + code], text=True))
    if expected and printed.getvalue().split() != expected.split():
        sys.exit(f"{code}\\nprinted\\n{printed.getvalue()}")
"""


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_blocks_run_and_print_what_the_page_says(page, server, tmp_path):
    blocks = []
    for needs, language, code, expected in BLOCK.findall(page.read_text("utf-8")):
        code = re.sub(r"(localhost|127\.0\.0\.1):8000", f"127.0.0.1:{server.port}", code)
        if not needs:
            blocks.append((language, code.replace("Client()", f"Client({server.url!r})"), expected))
        elif language == "python":
            compile(code, page.name, "exec")
        elif language == "sh":
            subprocess.run(["bash", "-n", "-c", code], check=True)
        elif shutil.which("node"):
            subprocess.run(["node", "--input-type=module", "--check"], input=code, text=True, check=True)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "DEMUR_DATABASE_URL": f"sqlite:///{tmp_path}/default.sqlite3",
    }
    if page.stem == "operations":  # it backs up a store that the reader already has
        from demur import Engine

        Engine(environment["DEMUR_DATABASE_URL"]).close()
    run = subprocess.run(
        [sys.executable, "-c", READER],
        input=repr(blocks),
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr[-3000:]


@pytest.mark.parametrize("page", [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]+))?\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], (
                anchor
            )
