import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import ROOT, free_port, wait_until
from served import STAFF, Served, bank, ledger

PROGRAMS = max(Path("/usr/lib/postgresql").glob("*/bin"))


class Postgres:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        # The server refuses to run as root.
        self.user = "postgres" if os.geteuid() == 0 else None
        if self.user:
            shutil.chown(folder, self.user)
        key = "openssl req -x509 -newkey rsa:2048 -nodes -days 2"
        self.shell(f"""
            {PROGRAMS}/initdb -D data -U crumb -A trust -E UTF8 --no-sync
            {key} -subj /CN=authority -keyout ca.key -out ca.crt
            {key} -subj /CN=localhost -keyout data/server.key -out data/server.crt -CA ca.crt -CAkey ca.key \
                -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:false
            {PROGRAMS}/pg_ctl start -D data -l log -o '-p {self.port} -k {folder} -c ssl=on'""")

    def shell(self, script):
        subprocess.run(["sh", "-ec", script], cwd=self.folder, user=self.user, check=True, stdout=subprocess.DEVNULL)

    def database(self, name):
        self.shell(f"{PROGRAMS}/createdb -h localhost -p {self.port} -U crumb {name}")
        return f"postgres://crumb:hunter2@localhost:{self.port}/{name}"


@pytest.fixture(scope="module")
def postgres():
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(folder)
        yield server
        server.shell(f"{PROGRAMS}/pg_ctl stop -D data -m immediate")


def test_the_suite_of_the_file_store_passes(postgres):
    modules = ["approvals::", "crashes::", "questions::", "sessions::", "batch::", "identity::", "runs::"]
    modules += ["takeover::", "edits::", "chat_box::"]
    command = ["cargo", "test", "--locked", "--test", "it", "--", *modules]
    env = os.environ | {"TEST_POSTGRES": postgres.database("suite")}
    ran = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert ran.returncode == 0 and " 0 passed" not in ran.stdout, ran.stdout


def test_tls_verifies_the_server(postgres, project):
    url, authority = postgres.database("tls"), f"sslrootcert={postgres.folder}/ca.crt"
    bank(project)
    paused = project.cli("run", "team.yaml", "refund 9000", "--store", f"{url}?sslmode=verify-full&{authority}", code=4)
    assert "hunter2" not in paused.stderr
    for untrusted in [f"{url}?sslmode=require", f"{url.replace('localhost', '127.0.0.1')}?{authority}"]:
        refusal = project.cli("runs", "--store", untrusted, code=1).stderr
        assert "certificate" in refusal and "hunter2" not in refusal


def test_replicas_survive_a_kill_and_a_freeze(postgres, project):
    # The first six credits stay in flight, two on each replica, until the blows have fallen.
    hold = "while [ $ARG_AMOUNT -le 6 ] && [ ! -e go ]; do sleep 0.05; done"
    bank(project, f"sleep 0.2; echo $ARG_AMOUNT >> ledger; {hold}; echo credited")
    answer = project.model.answer
    project.model.answer = lambda request: time.sleep(0.2) or answer(request)
    project.env["CRUMB_STORE"] = postgres.database("replicas")
    replicas = killed, frozen, steady = [Served(project) for _ in range(3)]

    killed.run("refund", session="s")
    call = frozen.run("9000", session="s")["pending"][0]["id"]
    assert steady.decide(call)["status"] == "completed"

    runs = {}
    for amount in range(1, 121):
        runs[amount] = replicas[amount % 3].begin(f"refund {amount}")
    wait_until(lambda: set("123456") <= set(ledger(project)))
    killed.process.kill()
    frozen.process.send_signal(signal.SIGSTOP)
    project.write("go", "")
    wait_until(lambda: all(run["status"] != "running" for run in steady.json("/v1/runs", token=STAFF)), 60)
    before_thaw = steady.json("/v1/runs", token=STAFF)
    frozen.process.send_signal(signal.SIGCONT)
    wait_until(lambda: frozen.open("/healthz").status == 200)
    assert set(ThreadPoolExecutor(4).map(lambda _: frozen.run("hello")["status"], range(4))) == {"completed"}
    time.sleep(2)

    assert steady.json("/v1/runs", token=STAFF)[4:] == before_thaw
    statuses = {amount: steady.status(run) for amount, run in runs.items()}
    entries = ledger(project)
    assert len(entries) == len(set(entries))
    assert set(statuses.values()) == {"completed", "paused"}
    assert [statuses[amount] for amount in range(1, 7)] == ["paused", "completed", "paused"] * 2
    assert all(str(amount) in entries for amount, status in statuses.items() if status == "completed")


def test_a_stalled_database_is_given_up_and_found_again(postgres, project):
    bank(project)
    url = project.env["CRUMB_STORE"] = postgres.database("stalled")
    served = Served(project)
    query = "SELECT pid FROM pg_stat_activity WHERE datname = 'stalled' AND application_name = 'crumb-agents'"
    backend = int(subprocess.check_output(["psql", url, "-Atc", query]))
    os.kill(backend, signal.SIGSTOP)
    try:
        assert served.open("/healthz").status == 503
        wait_until(lambda: served.open("/healthz").status == 200)
        assert served.run("hello")["status"] == "completed"
    finally:
        os.kill(backend, signal.SIGCONT)


def psql(url, sql):
    return subprocess.check_output(["psql", url, "-Atc", sql], text=True).strip()


@pytest.mark.parametrize("append", range(1, 5))
def test_a_connection_lost_at_any_append_causes_no_repeat_or_false_status(postgres, project, append):
    bank(project, hooks={"on_end": {"sh": "echo $ARG_RUN >> ended"}})
    url = project.env["CRUMB_STORE"] = postgres.database(f"lost{append}")
    served = Served(project, "--max-runs", "1")
    psql(
        url,
        f"""CREATE SEQUENCE appends;
        CREATE FUNCTION cut() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF nextval('appends') = {append} THEN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(1); END IF;
            RETURN NEW; END $$;
        CREATE TRIGGER cut BEFORE INSERT ON crumb_journal FOR EACH ROW EXECUTE FUNCTION cut()""",
    )

    response = served.open("/v1/runs", {"message": "refund 7"})
    told = json.load(response).get("status", response.status)
    wait_until(lambda: all(run["status"] != "running" for run in served.json("/v1/runs", token=STAFF)))

    assert int(psql(url, "SELECT last_value FROM appends")) >= append
    assert (told, ledger(project)) in [(503, []), ("completed", ["7"]), ("running", ["7"])]
    wait_until(lambda: served.open("/v1/runs", {"message": "hello"}).status == 200)
    ended = (project.folder / "ended").read_text().split()
    assert len(ended) == len(set(ended))


def test_the_keys_of_format_1_hold_and_go_with_their_runs(postgres, project):
    bank(project)
    url = project.env["CRUMB_STORE"] = postgres.database("format1")
    first = Served(project).json("/v1/runs", {"message": "refund 7"}, idempotency_key="k")
    psql(
        url,
        """UPDATE crumb_notes SET value = run || ' ' || value WHERE key LIKE 'key %';
        UPDATE crumb_notes SET value = '1' WHERE key = 'format';
        DROP TABLE crumb_run_index;
        ALTER TABLE crumb_notes DROP COLUMN run""",
    )

    assert Served(project).json("/v1/runs", {"message": "refund 7"}, idempotency_key="k") == first
    assert first["run"] in project.cli("runs", "--search", "refund", "--status", "completed").stdout
    project.cli("runs", "prune", "--older-than", "0s")
    assert psql(url, "SELECT key, value FROM crumb_notes ORDER BY key") == "format|3\nunindexed|"
