"""Finds a reference, its inputs and its kernel in what a user names: callables, or files."""

import ast
import dataclasses
import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from touchstone.authoring import kernel_case, source
from touchstone.authoring.kernel_case import KernelCase
from touchstone.cases import torch_calls
from touchstone.cases.errors import InputError
from touchstone.cases.io import files
from touchstone.goldens import global_generators
from touchstone.runtimes.kernel import compiler_behind

_HELPERS = {"get_inputs", "get_init_inputs", "main"}


def case_of(model: Any, inputs: Any, keywords: Mapping[str, Any]) -> KernelCase:
    """`keywords` are a verb's. With no `kernel` among them, the model is a compiled callable."""
    kernel, setup = keywords.get("kernel", model), list[str]()
    with global_generators.IsolatedGenerators().block():
        reference, sets, name = model, inputs, kernel_case.name_of(model)
        if _is_file(model):
            path, name = _named(model, ("Model", "reference"))
            with source.locating(str(path)):
                reference = torch_calls.load(str(path), name)
                sets = _own_inputs(path) if inputs is None else inputs
            setup.append(f"reference = load({str(path)!r}, {name!r})")
            beside = f", run_file({str(path)!r})"
    if sets is None or not kernel_case.as_sets(sets):
        raise InputError("a kernel needs an example of its inputs: give one, or write get_inputs()")
    for role, each in (("reference", reference), ("kernel", kernel)):
        if isinstance(each, type) or not (callable(each) or _is_file(each)):
            raise InputError(f"the {role} is a function or a module, not {each!r:.80}")
    case = KernelCase(name, reference, kernel_case.as_sets(sets), None, "")
    if _is_file(kernel):
        file, backend = _named(kernel, ("ModelNew", "kernel"), name)
        setup.append(f"kernel = load({str(file)!r}, {backend!r}{beside if setup else ''})")
        case = dataclasses.replace(case, backend=backend, setup="\n".join(setup))
    elif "python" in keywords:
        raise InputError("only a kernel in a file can run on another Python")
    else:
        backend = "torch.compile" if compiler_behind(kernel) else kernel_case.name_of(kernel)
        case = dataclasses.replace(case, kernel=kernel, backend=backend)
    return as_asked(case, model, inputs, keywords)


def as_asked(case: KernelCase, model: Any, inputs: Any, keywords: Mapping[str, Any]) -> KernelCase:
    """The case under a verb's keywords."""
    given = {
        key: keywords[key] for key in ("gradients", "vary", "seed", "python") if key in keywords
    }
    kernel = {"kernel": keywords["kernel"]} if "kernel" in keywords else {}
    shown = kernel | {key: x for key, x in given.items() if key != "vary"}
    sets = kernel_case.as_sets(inputs) if inputs is not None else []

    def repeat(variation: str) -> str:
        if all(map(_is_file, (model, *kernel.values(), *sets))):
            words = {"case": case.name} if not kernel else {}
            return _command(model, sets, words | shown | {"vary": variation})
        arguments = [
            _spelled(model, "model" if not kernel else "reference"),
            *["inputs"] * bool(sets),
        ]
        arguments += [f"{key}={_spelled(x, key)}" for key, x in shown.items()]
        return f"api.check({', '.join(arguments)}, vary={variation!r})"

    return dataclasses.replace(case, **given, repeat=repeat, inputs=sets or case.inputs)


def _command(model: Any, inputs: Sequence[Any], flags: Mapping[str, Any]) -> str:
    words = [
        "touchstone",
        "check",
        model,
        *(word for path in inputs for word in ("--inputs", path)),
    ]
    for key, value in flags.items():
        words += (
            [f"--{key}" if value else f"--no-{key}"]
            if isinstance(value, bool)
            else [f"--{key}", value]
        )
    return shlex.join(map(str, words))


def _spelled(value: Any, otherwise: str) -> str:
    """A function by its name, and any other callable as `otherwise`."""
    if not callable(value):
        return repr(os.fspath(value) if _is_file(value) else value)
    name = getattr(value, "__qualname__", "").rpartition(".")[2]
    if isinstance(owner := getattr(value, "__self__", None), type):
        return f"{owner.__name__}.{name}"
    return name if name.isidentifier() and not compiler_behind(value) else otherwise


def _is_file(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _own_inputs(path: Path) -> tuple[Any, ...] | Mapping[str, Any] | None:
    if not (draw := getattr(torch_calls.run_file(str(path)), "get_inputs", None)):
        return None
    torch.manual_seed(0)
    drawn = draw()
    return (
        drawn
        if isinstance(drawn, Mapping)
        else (drawn,)
        if torch.is_tensor(drawn)
        else tuple(drawn)
    )


def _named(given: str | os.PathLike[str], usual: Sequence[str], like: str = "") -> tuple[Path, str]:
    """The file and the name in `FILE[:NAME]`. The file is only read, since it may crash.

    The name is a usual one, or that of the only public callable which the file does not use itself.
    """
    file, _, name = os.fspath(given).rpartition(":")
    if not (file and name.isidentifier()) or Path(given).exists():
        file, name = os.fspath(given), ""
    path = Path(file).absolute()
    if path.suffix != ".py":
        raise InputError(f"{file}: a kernel and its reference are each in a Python file")
    with files.blame(file, SyntaxError, ValueError, RecursionError):
        statements = ast.parse(files.read_bytes(path, files.MAX_TEXT_BYTES), file).body
    defined = [each for x in statements for each in _defined(x) if each not in _HELPERS]
    public = [each for each in defined if not each.startswith("_")]
    used = {
        node.id
        for each in statements
        if not isinstance(each, ast.If | ast.Expr)  # Such as a demonstration at its end.
        for node in ast.walk(each)
        if isinstance(node, ast.Name)
        and isinstance(node.ctx, ast.Load)
        and node.id not in _defined(each)
    }
    choices = [name] if name else [x for x in usual if x in public][:1]
    choices = choices or [x for x in public if x not in used] or public
    if len(choices) != 1 and like not in choices:
        found = f"it has {', '.join(choices)}" if choices else "it defines no function"
        raise InputError(f"{file}: {found}; name one, as in {file}:NAME")
    return path, like if like in choices else choices[0]


def _defined(statement: ast.stmt) -> list[str]:
    """The callables, and whatever else may be one, as `torch.compile(...)` and `F.apply` are."""
    match statement:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return [name]
        case ast.Assign(
            targets=[ast.Name(id=name)],
            value=ast.Call() | ast.Attribute() | ast.Lambda() | ast.Name(),
        ):
            return [name]
    return []
