"""`.env` files are read as python-dotenv reads them."""

import io
import json
import random

import dotenv

NAMES = ["V1", "V2", "V3"]
STARTS = ["{}=", "{}=", "{}=", "export {}=", "  {} = ", "'{}'=", "# {}=", "{} ", "="]
PIECES = [*"'\"\\#$= \t", " #", "\\n", "\n", "a", "é", "word", "${V1}", "${NO:-x}", "${V2:x}", "${", "}", "$V1"]


def random_file(chance):
    def line():
        quote = chance.choice(["", "", "'", '"'])
        value = "".join(chance.choices(PIECES, k=chance.randrange(6)))
        return chance.choice(STARTS).format(chance.choice(NAMES)) + quote + value + quote

    return "\n".join(line() for _ in range(6))


def test_random_files_give_the_same_values(project):
    show = ["python3", "-Sc", f"import json, os; print(json.dumps([os.environ[name] for name in {NAMES}]))"]
    env = {name: f"${{{name}:-}}" for name in NAMES}
    project.team(agents={"A": {"steps": [{"name": "show", "command": show, "env": env}]}})
    chance = random.Random(1)

    for _ in range(200):
        contents = random_file(chance)
        project.write(".env", contents)
        values = dotenv.dotenv_values(stream=io.StringIO(contents))
        printed = project.cli("run", "team.yaml", "hi", "--no-store").stdout
        assert json.loads(printed) == [values.get(name) or "" for name in NAMES], contents
