"""Python with which another process gets at code that this one has already run.

A script cannot be imported, since that would run all of it again. So only the statements that
define what is needed are taken from it.
"""

import ast
import inspect
import pickletools
import re
import symtable
import sys
import sysconfig
from collections.abc import Collection, Iterator
from pathlib import Path
from types import ModuleType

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
# How a statement starts that defines one of torch's operators, or attaches something to one.
_REGISTERS = re.compile(r"^@?[\w.]*(library\.\w+|custom_op|register_\w+|\.define|\.impl)\(", re.M)
_BESIDE = """\
import sys, types
exec({source!r}, vars(sys.modules.setdefault({name!r}, types.ModuleType({name!r}))))"""


def for_pickle(pickled: bytes) -> str:
    """What must run before that loads. It reads the user's modules from where they are."""
    texts = {text for _, text, _ in pickletools.genops(pickled) if isinstance(text, str)}
    modules = filter(_is_users, filter(None, map(sys.modules.get, texts)))
    lines = [f"sys.path.append({folder!r})" for folder in sorted({*map(_import_root, modules)})]
    names = {text.partition(".")[0] for text in texts}
    return "\n".join([*lines, *(_defining(sys.modules[MAIN], names) if MAIN in texts else ())])


def of_operators(module: ModuleType) -> str:
    """What registers a module's operators. It holds the user's code, and no path."""
    is_script = module.__spec__ is None or module.__name__ == MAIN
    is_in_package = not is_script and bool(module.__package__)
    if not _is_users(module) or (is_in_package and "\nfrom ." in "\n" + _source(module)):
        return f"import {module.__name__}"
    code = "\n".join(_defining(module, ()))
    return "\n".join([*dict.fromkeys(_modules_beside(code, {module.__name__})), code])


def _modules_beside(code: str, seen: set[str]) -> Iterator[str]:
    """Code that makes each of the user's single files which `code` imports."""
    for name in re.findall(r"^\s*(?:from|import) (\w+)\b(?!\.)", code, re.M):
        module = sys.modules.get(name)
        if module and name not in seen and _is_users(module) and not module.__package__:
            seen.add(name)
            yield from _modules_beside(source := _source(module), seen)
            yield _BESIDE.format(source=source, name=name)


def _is_users(module: ModuleType) -> bool:
    path = Path(getattr(module, "__file__", None) or sysconfig.get_path("stdlib"))
    is_installed = {"site-packages", "dist-packages", "site"} & {*path.parts}
    return not (is_installed or path.is_relative_to(sysconfig.get_path("stdlib")))


def _import_root(module: ModuleType) -> str:
    path = Path(module.__file__ or "").absolute()
    return str(path.parents[module.__name__.count(".") + (path.stem == "__init__")])


def _source(module: ModuleType) -> str:
    try:
        return inspect.getsource(module)
    except (OSError, TypeError):  # A notebook has none.
        return ""


def _defining(module: ModuleType, wanted: Collection[str]) -> list[str]:
    """The statements that define those names or register operators, with all that they need."""
    statements = ast.parse(_source(module)).body
    texts = [ast.unparse(each) for each in statements if isinstance(each, _PLAIN)]
    names, needed, kept = {text: _names(text) for text in texts}, {*wanted}, set[str]()
    while more := {x for x in texts if names[x][0] & needed or _REGISTERS.search(x)} - kept:
        kept |= more
        needed = needed.union(*(names[text][1] for text in more))
    return [text for text in texts if text in kept]


def _names(statement: str) -> tuple[set[str], set[str]]:
    """The global names that a statement binds, and those that it reads."""
    tables = [symtable.symtable(statement, "", "exec")]
    bound = {x.get_name() for x in tables[0].get_symbols() if x.is_assigned() or x.is_imported()}
    read = set()
    for table in tables:
        tables += table.get_children()
        read |= {x.get_name() for x in table.get_symbols() if x.is_global() and x.is_referenced()}
    return bound, read
