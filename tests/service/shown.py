"""Reading what a server shows: its pages, their plots, and its metrics."""

import re
from html import unescape

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from demur.server.ui.plot import Plot


def page(api, path="/ui", status=200):
    reply = api.get(path)
    assert (reply.status_code, reply.headers["content-type"]) == (status, "text/html; charset=utf-8")
    assert not re.search(r"\b(nan|inf|None\b(?! (was|yet|of)))", reply.text)
    return reply.text


def words(html):
    return " ".join(unescape(re.sub(r"<style>.*?</style>|<[^>]+>", " ", html, flags=re.S)).split())


def rows(html):
    found = re.findall(r'class="name"[^>]*>(.*?)</a>.*?class="badge \w+">(.*?)<', html, re.S)
    return dict(found)


def drawn(plot, style):
    """The points of a shape, back in the data's units."""
    (path,) = [shape.path for shape in plot.shapes if shape.style == style]
    x, y = np.array(re.findall(r"[ML]([-\d.]+) ([-\d.]+)", path), float).T
    across, up = (x - Plot.left) / (Plot.right - Plot.left), (Plot.bottom - y) / (Plot.bottom - Plot.top)
    return plot.x.at(across), plot.y.at(up)


def series(api, name, *labels):
    families = text_string_to_metric_families(api.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    assert all(sample.labels.keys() == set(labels) for sample in samples)
    return {tuple(sample.labels[label] for label in labels): sample.value for sample in samples}
