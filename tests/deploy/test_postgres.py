"""The managed Postgres server."""

import shutil
import stat

import psycopg
import pytest

from skillauditor_deploy.errors import ProgramError
from skillauditor_deploy.local import toolchain
from skillauditor_deploy.postgres import Postgres


def query_scalar(server, statement):
    with psycopg.connect(server.url) as connection:
        return connection.execute(statement).fetchone()[0]


def test_postgres_restarts_on_same_port_with_client_connected(tmp_path, process_finder):
    with Postgres(tmp_path) as server:
        url = server.url
        with psycopg.connect(url, autocommit=True) as client:
            client.execute("CREATE TABLE words AS SELECT 'ثقة' AS word")
            server.stop()
            assert process_finder(tmp_path) == []
        server.start()
        assert server.url == url
        assert query_scalar(server, "SELECT length(word) FROM words") == 3


def test_postgres_restricts_access_and_protects_password(tmp_path):
    with Postgres(tmp_path) as server:
        assert query_scalar(server, "SHOW listen_addresses") == "127.0.0.1"
        assert query_scalar(server, "SHOW is_superuser") == "off"
        for invalid_credentials in ({"password": "wrong"}, {"user": "postgres"}):
            with pytest.raises(psycopg.OperationalError, match="authentication failed"):
                psycopg.connect(server.url, **invalid_credentials)
    password_path = tmp_path / "password"
    assert stat.S_IMODE(password_path.stat().st_mode) == 0o600
    assert password_path.read_text().strip() not in (tmp_path / "postgres.log").read_text()

    password_path.write_text("wrong")
    with pytest.raises(ProgramError, match="rejects the password"), Postgres(tmp_path):
        pass


def test_postgres_runs_under_private_directory_without_changing_permissions(tmp_path):
    home = tmp_path / "home"
    home.mkdir(mode=0o700)
    (home / "bin").symlink_to(toolchain.find_postgres_bindir())
    outside_paths = [home, *home.parents, toolchain.find_postgres_bindir()]

    def get_permissions():
        return [
            (status.st_mode, status.st_uid, status.st_gid)
            for status in (path.stat() for path in outside_paths)
        ]

    before = get_permissions()
    with Postgres(home / "database", bindir=home / "bin") as server:
        assert query_scalar(server, "SELECT 1") == 1
        assert get_permissions() == before
    assert get_permissions() == before


def test_postgres_recovers_from_interrupted_first_start(tmp_path):
    with Postgres(tmp_path):
        pass
    shutil.move(tmp_path / "data", tmp_path / "data.new")
    with Postgres(tmp_path) as server:
        assert query_scalar(server, "SELECT current_database()") == "skillauditor"
