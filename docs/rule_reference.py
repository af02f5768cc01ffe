"""Checks rules.md against Bazel's own reading of the rules, or under `bazel run` rewrites it."""

import ast
import collections
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Message = dict[str, list[Any]]

_COMMAND = "./bazelw run //docs:rules_test"
_HEADER = f"""# Rules

<!-- Generated from the rules by `{_COMMAND}`. -->

Rules also take Bazel's common attributes, such as `tags` and `visibility`."""


def parse(lines: Iterator[str]) -> Message:
    """A text proto as Bazel prints it, a field to a line. Protobuf's parser would need a schema."""
    message: Message = collections.defaultdict(list)
    for line in map(str.strip, lines):
        if line == "}":
            break
        key, _, value = line.partition(": ")
        if value:
            message[key].append(ast.literal_eval(value) if value.startswith('"') else value)
        else:
            message[key.removesuffix(" {")].append(parse(lines))
    return message


def text(message: Message, key: str) -> str:
    return "".join(message[key])


def section(title: str, entry: Message) -> Iterator[str]:
    yield f"### {title}"
    yield text(entry, "doc_string").strip()
    rows = []
    for field in entry["attribute"] + entry["parameter"]:
        name, default = text(field, "name"), text(field, "default_value")
        default = "required" if field["mandatory"] else default and f"`{default}`"
        meaning = " ".join(text(field, "doc_string").split())
        rows.append(f"| `{name}` | {default} | {meaning} |")
    if rows:
        yield "\n".join(["| Name | Default | Meaning |", "|---|---|---|", *rows])


def sections(module: Message) -> Iterator[str]:
    yield f"## `@touchstone{text(module, 'file').removeprefix('@touchstone')}`"
    entries = {text(e, "function_name"): e for e in module["func_info"]}
    entries |= {
        text(e, "rule_name"): e for e in module["rule_info"] + module["repository_rule_info"]
    }
    for extension in module["module_extension_info"]:
        name = text(extension, "extension_name")
        entries[name] = extension
        entries |= {f"{name}.{text(tag, 'tag_name')}": tag for tag in extension["tag_class"]}
    for name in sorted(entries):
        yield from section(name, entries[name])


def main(current: str, *extracts: str) -> None:
    modules = [parse(iter(Path(path).read_text().splitlines())) for path in extracts]
    page = "\n\n".join([_HEADER, *(part for module in modules for part in sections(module))]) + "\n"
    if workspace := os.environ.get("BUILD_WORKSPACE_DIRECTORY"):
        Path(workspace, "docs/rules.md").write_text(page)
    elif Path(current).read_text() != page:
        sys.exit(f"docs/rules.md is out of date. Run `{_COMMAND}`.")


if __name__ == "__main__":
    main(*sys.argv[1:])
