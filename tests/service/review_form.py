"""Starting audits, and filling in the review page as a browser with no script would."""

import re
from html import unescape
from html.parser import HTMLParser

import numpy as np


def audit(engine, name, inputs):
    """Have an audit pick all of these, each with its number as its note. Give their ids."""
    engine.start_audit(name, {"share": 1})
    (count,) = {len(values) for field, values in inputs.items() if field in _DATA}
    engine.score({"calibration": name, "notes": [f"#{number}" for number in range(count)], **inputs})
    audits = engine.resources.audits
    audits.read(name)
    return [record.id for record in audits.page(name, False, (0, ""))][-count:]


_DATA = {
    "logits",
    "probs",
    "token_logits",
    "pixel_logits",
    "predictions",
    "kernels",
    "values",
    "images",
    "prompts",
    "responses",
}


def stored(engine, name):
    """Give each labelled item's label, by its note."""
    records = engine.resources.audits.page(name, True, (0, ""))
    return {record.content().note: tuple(record.given_label()) for record in records}


def image(*objects):
    return {"passes": [[{"box": box, "label": label, "score": score} for label, box, score in objects]]}


def many_classes(count, rows=3):
    return {"logits": (5 * np.eye(rows, count)).tolist(), "classes": [f"Kind {n}" for n in range(count)]}


class Form(HTMLParser):
    """The page's fields. `values` holds what a browser would send."""

    def __init__(self, reply, status=200):
        super().__init__()
        assert reply.status_code == status, reply.text
        self.html, self.fields = reply.text, []
        self.words = " ".join(
            unescape(re.sub(r"(?s)<(style|script)>.*?</\1>|<[^>]+>", " ", self.html)).split()
        )
        self.feed(self.html)
        self.values = {}
        for field in self.fields:
            if field["type"] in ("hidden", "text") or "checked" in field:
                self.values.setdefault(field["name"], []).append(field["value"])
        self.ids = self.values.get("item", [])

    def handle_starttag(self, tag, attrs):
        if tag in ("input", "textarea"):
            self.fields.append({"type": "text", "value": ""} | dict(attrs))
        elif tag == "form":
            self.action = dict(attrs)["action"]

    def choices(self, name):
        return [field["value"] for field in self.fields if field["name"] == name]

    def submit(self, api, entries, status=200, **options):
        assert entries.keys() <= {field["name"] for field in self.fields}
        return Form(api.post(self.action, data=self.values | entries, **options), status)
