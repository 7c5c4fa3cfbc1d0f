"""Starts the worker. Its first argument holds the name and the source of each of its modules, as JSON."""

import sys

# `-c` puts the working folder first on the path, where a user's `json.py` would hide the library.
if sys.path[:1] == [""]:
    del sys.path[0]

import json
import types

for name, source in json.loads(sys.argv[1]):
    module = sys.modules[name] = types.ModuleType(name)
    exec(compile(source, name, "exec"), module.__dict__)

sys.modules["crumb_worker"].main(sys.argv[2], sys.argv[3], json.loads(sys.argv[4]))
