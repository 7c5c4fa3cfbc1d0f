"""Imports the user's module, so that its own imports work and its neighbours hide no library."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import os
import re
import sys
import types

RELATIVE_IMPORT = re.compile(rb"^[ \t]*from +\.", re.M)


def load(module: str, team_folder: str) -> types.ModuleType:
    """Imports a module that is given by its absolute path, or by its dotted name if it is installed."""
    if not os.path.isabs(module):
        sys.path.append(team_folder)
        return importlib.import_module(module)

    # A module that is imported already is shared, with whatever it holds.
    for loaded in list(sys.modules.values()):
        if isinstance(loaded, types.ModuleType) and vars(loaded).get("__file__") == os.path.normpath(module):
            return loaded

    top, inner_names = find_package(os.path.normpath(module), team_folder)
    name = free_name(top)

    # The user's folders go last, so that their `email.py` or `agents.py` hides no library.
    folders = [os.path.dirname(top), os.path.dirname(module), team_folder]
    sys.path.extend(folders)
    sys.argv[:] = [module]

    try:
        if name not in sys.modules:
            import_as(name, top)
        return importlib.import_module(".".join([name, *inner_names]))
    except ImportError as error:
        explain_if_hidden(error, folders)
        raise


def find_package(file: str, team_folder: str) -> tuple[str, list[str]]:
    """Returns the path of the file's top-level package, and the names that lead from there to the file.

    A file that is in no package is its own top level.
    """
    with open(file, "rb") as source:
        imports_relatively = bool(RELATIVE_IMPORT.search(source.read()))

    top = file
    inner_names: list[str] = []
    while True:
        folder = os.path.dirname(top)
        # A package's subfolder needs no `__init__.py` of its own.
        has_init = any(os.path.isfile(os.path.join(it, "__init__.py")) for it in (folder, os.path.dirname(folder)))
        is_package = has_init and os.path.basename(folder).isidentifier()
        # A relative import needs a package, even where no `__init__.py` marks one.
        is_needed = imports_relatively and (top == file or folder.startswith(team_folder + os.sep))
        if folder == top or not (is_package or is_needed):
            break

        inner_names.insert(0, os.path.basename(top).removesuffix(".py"))
        top = folder

    return top, [name for name in inner_names if name != "__init__"]


def free_name(path: str) -> str:
    """Returns the name under which to import a file or a package: its own, unless a library has that."""
    name = os.path.basename(path).removesuffix(".py").replace(".", "_")
    if name in sys.modules:
        return name if path in getattr(sys.modules[name], "__path__", ()) else name + "_"

    spec = importlib.util.find_spec(name)
    if spec is None:
        return name
    locations = [spec.origin, *(spec.submodule_search_locations or [])]
    return name if path in locations else name + "_"


def import_as(name: str, path: str) -> None:
    file = os.path.join(path, "__init__.py") if os.path.isdir(path) else path
    if os.path.isfile(file):
        spec = importlib.util.spec_from_file_location(name, file)
    else:
        spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [path]
    if spec is None:
        sys.exit(f"{path} is not a Python file")

    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if os.path.isfile(file) and spec.loader:
        spec.loader.exec_module(module)


def explain_if_hidden(error: ImportError, folders: list[str]) -> None:
    """Exits with the cause, if an import that was meant for a neighbour found a library instead."""
    for folder in folders:
        neighbour = os.path.join(folder, f"{error.name}.py")
        if error.path and error.path != neighbour and os.path.isfile(neighbour):
            sys.exit(f"{error}. A library has the same name as {neighbour}: write `from .{error.name} import ...`")
