"""Follows a page of the manual, as its reader would.

A block after "Save it as `NAME`:" is written to that file, and "Change `A` to `B` in `NAME`" edits
one. Each command in a `console` block is run, and must print what the block shows. An ellipsis
there stands for anything. Other blocks are left alone.
"""

import re
import subprocess

_STEP = re.compile(
    r"Save\s[\w\s]+\sas\s`(?P<name>[^`]+)`:\n\n```\w+\n(?P<text>.*?)```"
    r"|Change\s`(?P<old>[^`]+)`\sto\s`(?P<new>[^`]+)`\sin\s`(?P<edited>[^`]+)`"
    r"|```console\n(?P<session>.*?)```",
    re.DOTALL,
)


def follow(page, folder, env):
    """Raises AssertionError at the first command that prints something else."""
    steps = [*_STEP.finditer(page.read_text())]
    assert any(step["session"] for step in steps), f"{page.name} has no command"
    for step in steps:
        if step["name"]:
            (folder / step["name"]).write_text(step["text"])
        elif step["edited"]:
            path = folder / step["edited"]
            path.write_text(path.read_text().replace(step["old"], step["new"]))
        else:
            for part in re.split(r"^\$ ", step["session"], flags=re.MULTILINE)[1:]:
                _run(*part.split("\n", 1), folder, env)


def _run(command, shown, folder, env):
    done = subprocess.run(command, shell=True, cwd=folder, env=env, capture_output=True, text=True)
    pattern = ".*".join(map(re.escape, shown.strip().split("…")))
    said = f"`{command}` exits with {done.returncode}, and prints:\n{done.stdout}{done.stderr}"
    assert re.fullmatch(pattern, done.stdout.strip(), re.DOTALL), said
    # Only a verdict that the page shows, or a file that it goes on to read, excuses a failure.
    shows_why = bool(shown.strip("…\n")) or ">" in command
    assert done.returncode == 0 or (done.returncode == 1 and shows_why), said
