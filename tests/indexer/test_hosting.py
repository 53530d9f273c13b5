"""The ways to run a node: on its own Postgres, and read-only on a replica."""

import socket
import subprocess

import psycopg
import pytest

from skillauditor_deploy.postgres import Postgres
from support.polling import wait_until
from support.skills import make_skill_hash

ROLES = (
    "ALTER ROLE skillauditor REPLICATION\n"
    "CREATE ROLE reader LOGIN PASSWORD 'reader' IN ROLE pg_read_all_data\n"
)


def get_reader_url(server):
    return f"postgresql://reader:reader@127.0.0.1:{server.port}/skillauditor"


def test_api_runs_on_read_only_role_and_replica(devnet, tmp_path, skill, command):
    with Postgres(tmp_path / "primary") as primary:
        pass
    data = primary.directory / "data"
    primary._create_process("postgres", "--single", "-D", data, "postgres").run(
        stdin=ROLES.encode()
    )
    subprocess.run(["cp", "-a", primary.directory, tmp_path / "replica"], check=True)
    (tmp_path / "replica/data/standby.signal").touch()
    with (tmp_path / "replica/data/postgresql.conf").open("a") as settings:
        settings.write(f"primary_conninfo = '{primary.url}'\n")

    with primary, Postgres(tmp_path / "replica") as replica:
        devnet.configure(node={"database_url": get_reader_url(primary), "listen": "127.0.0.1:0"})
        assert "start a following node" in command("node", "--api-only").err
        assert "permission denied" in command("node").err
        with (
            psycopg.connect(get_reader_url(replica), autocommit=True) as db,
            devnet.start_node(primary.url),
        ):
            assert db.execute("SELECT pg_is_in_recovery()").fetchone() == (True,)
            wait_until(lambda: db.execute("SELECT to_regclass('records')").fetchone()[0])
            with devnet.start_node(get_reader_url(replica), "--api-only") as node:
                identity = devnet.publish_skill(skill)
                route = f"/v1/skills/{identity}"
                assert wait_until(lambda: node.get_json(route).get("description"))
                for other in ("skills", "skills?q=tidy", "auditors", "log", "status"):
                    assert node.send_request(f"/v1/{other}")[0] == 200
                devnet.revoke_skill(identity)
                wait_until(lambda: node.get_json(route)["status"] == "revoked")

                replica.stop()
                assert node.send_request(route)[0] == node.send_request("/healthz")[0] == 503
                replica.start()
                assert node.send_request(route)[0] == node.send_request("/healthz")[0] == 200


def test_node_starts_private_postgres_by_default(devnet):
    devnet.stamp_skill(make_skill_hash(1))
    for _ in range(2):
        with devnet.start_node("") as node:
            assert node.get_json("/v1/skills")["total"] == 1
        devnet.configure(registry={"rpc_urls": ["http://127.0.0.1:1"]})  # the second run resumes


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"listen": "8730"}, "HOST:PORT"),
        ({"listen": None}, "cannot listen"),
        ({"database_url": "mysql://user:secret@db.example/x"}, "node.database_url"),
        ({"database_url": "postgresql://user:a@secret@127.0.0.1:1/x"}, "%40"),
        ({"database_url": "postgresql://user:secret/a@127.0.0.1:1/x"}, "%2F"),
        ({"database_url": "postgresql://user:secret@127.0.0.1:1/x"}, "Postgres failed"),
    ],
)
def test_node_names_invalid_setting(devnet, database_url, command, settings, cause):
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        overrides = {
            key: value or f"127.0.0.1:{occupied_socket.getsockname()[1]}"
            for key, value in settings.items()
        }
        devnet.configure(node={"listen": "127.0.0.1:0", "database_url": database_url, **overrides})
        code, _, err = command("node")
    assert (code, err.count("\n")) == (2, 1)
    assert cause in err
    assert "secret" not in err
