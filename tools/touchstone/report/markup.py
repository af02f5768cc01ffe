"""Pieces of HTML. All but `text` and `command` take HTML, so a user's words go through `text`."""

import html
import re
from collections.abc import Iterable, Sequence

from touchstone.report import wording
from touchstone.report.inventory import State

# Every state has a sign and a word, as well as a colour.
SIGNS = {
    "pass": "✓",
    "known gap": "◐",
    "unexpected": "✕",
    "unavailable": "⊘",
    "stale": "↺",
    "not run": "○",
}


def text(words: str) -> str:
    return html.escape(wording.plain(words))


def name(words: str) -> str:
    """A name, in which a line may break after each `_`, `/` or `:`."""
    return f"<bdi>{'<wbr>'.join(map(text, re.split(r'(?<=[_/:])', wording.plain(words))))}</bdi>"


def sign(kind: str) -> str:
    return f'<span class="sign" aria-hidden="true">{SIGNS[kind]}</span>'


def chip(kind: str, words: str, state: State) -> str:
    kind = "stale" if state is State.STALE else kind
    words = wording.marked(words, state)
    return f'<span class="chip {kind.replace(" ", "-")}">{sign(kind)}{words}</span>'


def command(purpose: str, line: str) -> str:
    """Text under a heading, with the button that assets/copy.js serves."""
    button = f'<button aria-label="Copy: {text(purpose)}" aria-live="polite">Copy</button>'
    return f'<h4>{text(purpose)}</h4><div class="command"><pre>{text(line)}</pre>{button}</div>'


def items(contents: Iterable[str], style: str = "") -> str:
    body = "".join(f"<li>{each}</li>\n" for each in contents)
    return body and f'<ul class="{style}">{body}</ul>'


def table(headings: Sequence[str], rows: Iterable[Iterable[str]], style: str = "wide") -> str:
    head = "".join(f"<th>{each}</th>" for each in headings)
    body = "".join(f"<tr><td>{'</td><td>'.join(row)}</td></tr>\n" for row in rows)
    whole = f"<table><thead><tr>{head}</tr></thead><tbody>\n{body}</tbody></table>"
    return body and f'<div class="table {style}">{whole}</div>'


def fold(key: str, summary: str, body: str, *, is_open: bool = False) -> str:
    """A section that expands when clicked. The page's address can name it by `key`."""
    start = f'<details id="{key}"{" open" * is_open}>'
    return body and f"{start}<summary>{summary}</summary><div>{body}</div></details>\n"
