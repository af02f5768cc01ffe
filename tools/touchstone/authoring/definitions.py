"""Python with which another process gets at code that this one has already run.

A module can be imported. The main script cannot, since that would run it all again, so only the
statements that define what is needed are taken from it.
"""

import ast
import contextlib
import inspect
import pickletools
import re
import symtable
import sys
import sysconfig
from collections.abc import Collection, Iterable
from pathlib import Path

MAIN = "__main__"

_PLAIN = (
    ast.Import
    | ast.ImportFrom
    | ast.FunctionDef
    | ast.ClassDef
    | ast.Assign
    | ast.AnnAssign
    | ast.Expr
)
# How a statement starts that defines an operator, or attaches something to one.
_REGISTERS = re.compile(r"\A@?[\w.]*(library\.\w+|custom_op|register_\w+|\.define|\.impl)\(")


def for_pickle(pickled: bytes) -> str:
    """What must run before that loads."""
    texts = {text for _, text, _ in pickletools.genops(pickled) if isinstance(text, str)}
    names = {text.partition(".")[0] for text in texts}
    return "\n".join([*search_path(texts), of_main(names) if MAIN in texts else ""]).strip()


def search_path(modules: Iterable[str]) -> list[str]:
    """Lines that put the user's own modules, among those named, on `sys.path`."""
    folders = set()
    for name in modules:
        file = getattr(sys.modules.get(name), "__file__", None)
        if file and not Path(file).is_relative_to(sysconfig.get_path("stdlib")):
            depth = name.count(".") + (Path(file).stem == "__init__")
            folders.add(str(Path(file).absolute().parents[depth]))
    return [f"sys.path.append({folder!r})" for folder in sorted(folders)]


def of_main(names: Collection[str]) -> str:
    """The main script's statements that define those names or register operators, and theirs."""
    with contextlib.suppress(OSError, TypeError):  # A notebook has no source.
        return _defining(ast.parse(inspect.getsource(sys.modules[MAIN])).body, {*names})
    return ""


def _defining(statements: list[ast.stmt], needed: set[str]) -> str:
    texts = [ast.unparse(each) for each in statements if isinstance(each, _PLAIN)]
    names = {text: _names(text) for text in texts}
    kept: set[str] = set()
    while more := {x for x in texts if names[x][0] & needed or _REGISTERS.search(x)} - kept:
        kept |= more
        needed = needed.union(*(names[text][1] for text in more))
    return "\n".join(text for text in texts if text in kept)


def _names(statement: str) -> tuple[set[str], set[str]]:
    """The global names that a statement binds, and those that it reads."""
    tables = [symtable.symtable(statement, "", "exec")]
    bound = {x.get_name() for x in tables[0].get_symbols() if x.is_assigned() or x.is_imported()}
    read = set()
    for table in tables:
        tables += table.get_children()
        read |= {x.get_name() for x in table.get_symbols() if x.is_global() and x.is_referenced()}
    return bound, read
