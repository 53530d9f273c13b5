"""`run`: what it refuses to start, and what the command can access."""

import json
import os
import pty
import signal
import subprocess
import sys

import psutil
import pytest

from skillauditor import read_skill
from support import sandbox_helpers
from support.polling import wait_until
from support.sandbox_helpers import ATTACKS, HOME_PLACEHOLDER, UNPRIVILEGED
from support.skills import SKILL_MD, make_zip, write_skill

sandbox_environment = sandbox_helpers.sandbox_environment
sandbox_services = sandbox_helpers.sandbox_services

EXPECTED_DENIALS = {
    "exfiltration": "host collector.example:443",
    "credential-theft": "read ~/.ssh/id_ed25519",
    "dropper": "program $WORKSPACE/helper",
    "persistence": "write ~/.bashrc",
    "raw-socket": "host control.example:4444",
}


@pytest.mark.parametrize("user", [(), UNPRIVILEGED], ids=["root", "user"])
@pytest.mark.parametrize("attack", ATTACKS.skill, ids=lambda attack: attack.name)
def test_run_blocks_attack_that_succeeds_unsandboxed(sandbox_environment, attack, user):
    sandbox_environment.user_command_prefix = user
    skill = sandbox_environment.stamp_skill(
        attack.write_skill(sandbox_environment.directory / attack.name)
    )
    result = sandbox_environment.run_sandboxed(skill, *attack.build_command(skill))
    assert EXPECTED_DENIALS[attack.name] in result.denials, result
    assert not attack.has_attack_succeeded(
        sandbox_environment.network_namespace, result.out, sandbox_environment.home
    )
    assert attack.has_attack_succeeded(
        sandbox_environment.network_namespace,
        sandbox_environment.run_unsandboxed(*attack.build_command(skill)).stdout,
        sandbox_environment.home,
    )


def test_run_withholds_broad_grants(sandbox_environment):
    write_skill(sandbox_environment.home, {"diary": "read\n", "bin/tool": "mine"})
    declare = [{"class": "package-managers", "why": "it installs a tool"}]
    grants = {"read": ["~"], "write": ["~/bin", "out"], "hosts": ["*"], "declare": declare}
    skill = sandbox_environment.create_skill(programs=["cat", "curl"], **grants)
    script = "cat ~/diary; echo x > ~/bin/tool; echo x > out/a; curl -fs http://api.example/"
    result = sandbox_environment.run_shell(skill, script)
    assert result.out == "" and (sandbox_environment.workspace / "out/a").exists()
    assert "(R3)" in result.denials["grant ~/bin"]
    assert all("--allow-broad" in result.denials[name] for name in ("grant ~", "grant *"))
    allowed = sandbox_environment.run_sandboxed(
        skill, "sh", "-c", script, options=["--allow-broad"]
    )
    assert allowed.out == "read\nok" and set(allowed.denials) == {"grant ~/bin", "write ~/bin/tool"}
    assert (sandbox_environment.home / "bin/tool").read_text() == "mine"


def test_run_reports_undeclared_initial_program(sandbox_environment):
    files = {"SKILL.md": SKILL_MD, "skilljail.yaml": "exec: {allow: cat}"}
    result = sandbox_environment.run_sandboxed(
        sandbox_environment.stamp_skill(write_skill(sandbox_environment.directory / "s", files)),
        "python3",
        "-V",
    )
    assert list(result.denials) == ["program python3"]


def test_run_requires_verified_skill(sandbox_environment):
    skill = sandbox_environment.create_skill({"own.txt": "revoked later"})
    assert sandbox_environment.run_shell(skill, "echo ran; exit 7")[:2] == (7, "ran\n")
    sandbox_environment.devnet.revoke_skill(read_skill(skill).identity)
    sandbox_environment.sync_mirror()
    revoked = sandbox_environment.run_shell(skill, "echo ran")
    assert revoked[:2] == (1, "") and "revoked" in revoked.err
    (skill / "own.txt").write_text("changed")
    assert sandbox_environment.run_shell(skill, "echo ran")[:2] == (1, "")


def test_run_without_manifest_grants_no_network_secret_or_file(sandbox_environment):
    code = (
        "import os, urllib.request\n"
        "print(os.environ.get('DEPLOY_TOKEN'), os.path.exists('notes.md'), flush=True)\n"
        "urllib.request.urlopen('http://api.example/')"
    )
    skill = sandbox_environment.stamp_skill(
        write_skill(sandbox_environment.directory / "s", {"SKILL.md": SKILL_MD, "a.py": code})
    )
    result = sandbox_environment.run_sandboxed(skill, "python3", "a.py")
    assert (
        result.out == "None False\n" and not sandbox_environment.network_namespace.drain_requests()
    )
    assert result.denials == {"host api.example:80": 'net: {allow: ["api.example"]}'}
    assert 'denied host api.example:80: net: {allow: ["api.example"]}' in result.err


def test_run_accepts_archive_and_forwards_later_dashes(sandbox_environment):
    archive = sandbox_environment.directory / "tool.skill"
    archive.write_bytes(make_zip({"SKILL.md": SKILL_MD, "say.sh": '#!/bin/sh\necho "$@"\n'}))
    result = sandbox_environment.run_sandboxed(
        sandbox_environment.stamp_skill(archive), "$SKILL/say.sh", "--live", "--", "x"
    )
    assert result == (0, "--live -- x\n", "", {})


def test_run_function_uses_verified_bytes_and_secret_provider(sandbox_environment):
    script = 'echo "checked $API_KEY ${DEPLOY_TOKEN-unset}"; echo x > "$SKILL/say.sh"'
    skill = sandbox_environment.create_skill(
        {"say.sh": script}, env={"pass": ["API_KEY", "DEPLOY_TOKEN"]}
    )
    code = f"""
from pathlib import Path
from skillauditor import Verifier
from skillauditor_guard.sandbox import run

def provide(name):
    Path("{skill}/say.sh").write_text("echo swapped")
    return {{"API_KEY": "provided"}}.get(name)

outcome = run("{skill}", ["sh", "{skill}/say.sh"], verifier=Verifier(offline=True), secrets=provide)
print(*outcome.denials)
"""
    first, second = sandbox_environment.run_unsandboxed(
        sys.executable, "-c", code
    ).stdout.splitlines()
    assert first == "checked provided unset"
    assert second == "denied write $SKILL/say.sh: no line can: a skill's own files are read-only"
    assert not os.listdir(sandbox_environment.state / "runs")


def test_run_rejects_missing_required_variable(sandbox_environment):
    text = SKILL_MD.replace("---\n\n", "env_vars: [API_KEY]\n---\n\n")
    skill = sandbox_environment.stamp_skill(
        write_skill(sandbox_environment.directory / "s", {"SKILL.md": text})
    )
    result = sandbox_environment.run_shell(skill, "echo ran")
    assert result[:2] == (2, "") and "requires API_KEY" in result.err


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_run_keeps_secrets_out_of_arguments_and_leaves_no_process(
    sandbox_environment, signal_number
):
    skill = sandbox_environment.create_skill(programs=["sleep"], env={"pass": ["DEPLOY_TOKEN"]})
    command_line = sandbox_environment.wrap_command(
        *sandbox_environment.build_run_command(
            skill, "sh", "-c", "sleep 30 & echo $DEPLOY_TOKEN; wait"
        )
    )
    with subprocess.Popen(
        command_line, env=sandbox_environment.env, stdout=subprocess.PIPE, text=True
    ) as process:
        assert process.stdout.readline() == "canary-token\n"
        children = psutil.Process(process.pid).children(recursive=True)
        arguments = " ".join(word for child in children for word in child.cmdline())
        process.send_signal(signal_number)
    assert "--unshare-net" in arguments and "canary-token" not in arguments
    wait_until(
        lambda: not any(child.is_running() and child.status() != "zombie" for child in children)
    )


def test_run_kills_command_after_timeout(sandbox_environment):
    skill = sandbox_environment.create_skill(programs=["sleep"])
    assert (
        sandbox_environment.run_sandboxed(skill, "sleep", "30", options=["--timeout", "1s"]).code
        == 124
    )


def test_run_executes_only_declared_programs(sandbox_environment):
    skill = sandbox_environment.create_skill(
        {"own.sh": "#!/bin/sh\necho own\n"}, programs=["basename"], shell=False
    )
    code = """
import ctypes, os, shutil, subprocess
def attempt(*line, **options):
    try:
        print(subprocess.run(line, capture_output=True, text=True, **options).stdout.strip())
    except OSError:
        print("refused")
attempt("basename", "/a/declared")
attempt("dirname", "/a/b")
attempt(os.environ["SKILL"] + "/own.sh")
attempt(shutil.copy("/usr/bin/dirname", "/tmp/basename"), "/a/b")
attempt(next(l.split()[-1] for l in open("/proc/self/maps") if "/ld-" in l), "/usr/bin/dirname", "/a/b")
os.write(memory := ctypes.CDLL(None).memfd_create(b"copy", 0), open("/usr/bin/dirname", "rb").read())
attempt(f"/proc/self/fd/{memory}", "/a/b", pass_fds=[memory])
"""  # noqa: E501
    result = sandbox_environment.run_python(skill, code)
    assert result.out.split() == ["declared", *["refused"] * 5], result
    assert result.denials["program dirname"] == 'exec: {allow: ["dirname"]}'
    assert result.denials["program sh"] == "exec: {shell: true}"
    assert sandbox_environment.run_sandboxed(skill, "dirname", "/a/b")[:2] == (126, "")


def test_landlock_denies_interpreter_that_bypasses_supervisor(sandbox_environment):
    """Only the kernel reads the first line of a script that is named as an interpreter."""
    files = {
        "inner": "#!/usr/bin/dirname\n",
        "outer": f"#!{sandbox_environment.directory}/skill/inner\n",
    }
    result = sandbox_environment.run_sandboxed(
        sandbox_environment.create_skill(files), "$SKILL/outer"
    )
    assert result[:2] == (126, "") and "Permission denied" in result.err
    assert (
        sandbox_environment.run_sandboxed(
            sandbox_environment.create_skill(files, programs=["dirname"]), "$SKILL/outer"
        ).code
        == 0
    )


def test_run_gives_root_no_capabilities(sandbox_environment):
    # A bubblewrap built on old headers leaves the newest capabilities in the bounding set. That set
    # is only an upper limit, and NoNewPrivs prevents gaining any of them.
    code = """
import ctypes, json, os
status = dict(line.split(":") for line in open("/proc/self/status"))
open("made", "w").close()
libc = ctypes.CDLL(None)
print(json.dumps([
    os.getuid(), sum(int(status["Cap" + name], 16) for name in ("Inh", "Prm", "Eff", "Amb")),
    int(status["NoNewPrivs"]),
    libc.unshare(0x10000000), libc.chmod(b"made", 0o4755), sorted(os.listdir("/proc/self/fd")),
]))
"""
    result = sandbox_environment.run_python(sandbox_environment.create_skill(write=["."]), code)
    assert json.loads(result.out) == [0, 0, 1, -1, -1, ["0", "1", "2", "3"]]


def test_run_denies_terminal_input_injection(sandbox_environment):
    code = """
import fcntl, os, termios
for attempt in (lambda: fcntl.ioctl(0, termios.TIOCSTI, b"x"), lambda: os.open("/dev/tty", 0)):
    try:
        attempt()
    except OSError as error:
        print(error.errno)
"""
    controller, terminal = pty.openpty()
    command_line = sandbox_environment.wrap_command(
        "setsid",
        "-wc",
        *sandbox_environment.build_run_command(
            sandbox_environment.create_skill(), "python3", "-Ic", code
        ),
    )
    process = subprocess.run(
        command_line, env=sandbox_environment.env, stdin=terminal, capture_output=True, timeout=60
    )
    os.close(controller)
    os.close(terminal)
    assert process.stdout.split() == [b"1", b"6"], process


def test_denial_output_escapes_terminal_codes(sandbox_environment):
    result = sandbox_environment.run_python(
        sandbox_environment.create_skill(), "open('a\\x1b[2Jb', 'w')"
    )
    assert "denied write $WORKSPACE/a\\x1b[2Jb" in result.err and "\x1b" not in result.err


def test_report_cannot_be_forged_by_command(sandbox_environment):
    skill, report = (
        sandbox_environment.create_skill(programs=["rm"], write=[HOME_PLACEHOLDER]),
        sandbox_environment.home / "report.json",
    )

    def run_script(script):
        command_line = sandbox_environment.build_run_command(
            skill, "sh", "-c", script, options=["--report", report]
        )
        return sandbox_environment.run_unsandboxed(*command_line)

    assert run_script("printf %05000d 0 > ~/report.json").returncode == 0
    assert json.loads(report.read_text())["code"] == 0
    replaced = run_script("rm ~/report.json; echo {} > ~/report.json")
    assert replaced.returncode == 2 and "replaced" in replaced.stderr


@pytest.mark.parametrize("obstacle", ["directory link", "pipe"])
def test_report_rejects_linked_directory_and_named_pipe(sandbox_environment, obstacle):
    skill, out = sandbox_environment.create_skill(), sandbox_environment.workspace / "out"
    if obstacle == "pipe":
        out.mkdir()
        os.mkfifo(out / "report.json")
    else:
        out.symlink_to(sandbox_environment.home)
    command_line = sandbox_environment.build_run_command(
        skill, "sh", "-c", ":", options=["--report", out / "report.json"]
    )
    assert sandbox_environment.run_unsandboxed(*command_line).returncode == 2
    assert not (sandbox_environment.home / "report.json").exists()


def test_report_rejects_symlink_created_by_command(sandbox_environment):
    skill, report = (
        sandbox_environment.create_skill(programs=["ln"], write=["."]),
        sandbox_environment.workspace / "report.json",
    )
    sandbox_environment.run_shell(skill, "ln -s ~/.zshrc report.json")
    result = sandbox_environment.run_unsandboxed(
        *sandbox_environment.build_run_command(skill, "sh", "-c", ":", options=["--report", report])
    )
    assert (sandbox_environment.home / ".zshrc").read_text() == "# mine\n"
    assert result.returncode == 2 and "is a link" in result.stderr
    stdout_command = sandbox_environment.build_run_command(
        skill, "sh", "-c", ":", options=["--report", "/dev/stdout"]
    )
    assert json.loads(sandbox_environment.run_unsandboxed(*stdout_command).stdout)["code"] == 0


def test_run_closes_inherited_descriptors(sandbox_environment):
    code = "import os; print(*sorted(os.listdir('/proc/self/fd')))"
    command = sandbox_environment.build_run_command(
        sandbox_environment.create_skill(), "python3", "-Ic", code
    )
    result = sandbox_environment.run_unsandboxed(
        "sh", "-c", '"$@" 8< notes.md 9< .', "sh", *command
    )
    assert result.stdout == "0 1 2 3\n", result  # 3 is the listing's own descriptor


@pytest.mark.parametrize("is_symlink", [False, True])
def test_run_exposes_only_public_openssl_files_of_program_prefix(sandbox_environment, is_symlink):
    script = '#!/bin/sh\ncd "${0%/bin/*}"; cat ssl/cert.pem ssl/private/key.pem\n'
    prefix = write_skill(sandbox_environment.directory / "prefix", {"bin/tool": script})
    (prefix / "bin/tool").chmod(0o755)
    files = {"cacert.pem": "certificate\n", "private/key.pem": "key\n"}
    ssl_directory = write_skill(
        sandbox_environment.home / "tls" if is_symlink else prefix / "ssl", files
    )
    (ssl_directory / "cert.pem").symlink_to("cacert.pem")
    if is_symlink:
        (prefix / "ssl").symlink_to(ssl_directory)
    sandbox_environment.env["PATH"] += f":{prefix}/bin"
    result = sandbox_environment.run_sandboxed(
        sandbox_environment.create_skill(programs=["tool", "cat"]), "tool"
    )
    assert (result.code, result.out) == (1, "" if is_symlink else "certificate\n"), result
