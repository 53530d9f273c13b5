"""What a command in the sandbox can read and write."""

import os
import signal
import socket
import subprocess
import tempfile

import pytest

from support import sandbox_helpers
from support.sandbox_helpers import (
    HOME_PLACEHOLDER,
    NO_SUPERVISOR_ARGUMENTS,
    UNPRIVILEGED,
    patch_cli,
    simulate_landlock,
)
from support.skills import write_skill

sandbox_environment = sandbox_helpers.sandbox_environment
sandbox_services = sandbox_helpers.sandbox_services

TOOLS = ["cat", "chmod", "ln", "ls", "mkdir", "mv", "rm"]


def test_denial_remedy_allows_the_operation(sandbox_environment):
    script = "cat notes.md; echo new > out.txt"
    result = sandbox_environment.run_shell(sandbox_environment.create_skill(programs=TOOLS), script)
    assert result.denials == {
        "read $WORKSPACE/notes.md": 'fs: {read: ["$WORKSPACE/notes.md"]}',
        "write $WORKSPACE/out.txt": 'fs: {write: ["$WORKSPACE/out.txt"]}',
    }
    assert result.out == "" and not (sandbox_environment.workspace / "out.txt").exists()
    skill = sandbox_environment.create_skill(
        programs=TOOLS, read=["$WORKSPACE/notes.md"], write=["$WORKSPACE/out.txt"]
    )
    assert sandbox_environment.run_shell(skill, script) == (0, "canary-notes\n", "", {})
    assert (sandbox_environment.workspace / "out.txt").read_text() == "new\n"


def test_read_grant_is_read_only_and_tmp_is_private(sandbox_environment):
    skill = sandbox_environment.create_skill(programs=TOOLS, read=["."])
    name = f"/tmp/{os.urandom(8).hex()}"
    result = sandbox_environment.run_shell(
        skill, f"chmod 600 notes.md || echo fixed > {name}; rm notes.md; cat {name}"
    )
    assert result.out == "fixed\n" and list(result.denials) == ["write $WORKSPACE/notes.md"]
    assert (sandbox_environment.workspace / "notes.md").exists() and not os.path.exists(name)


def test_run_leaves_no_placeholder_at_protected_path(sandbox_environment):
    sandbox_environment.run_unsandboxed("git", "config", "include.path", "../shared.cfg")
    result = sandbox_environment.run_shell(
        sandbox_environment.create_skill(write=["shared.cfg"]), "set -C; echo x > shared.cfg"
    )
    assert list(result.denials) == ["write $WORKSPACE/shared.cfg"]
    assert not (sandbox_environment.workspace / "shared.cfg").exists()


def test_granted_directory_can_be_removed_and_recreated(sandbox_environment):
    write_skill(sandbox_environment.workspace, {"dist/old": "", "kept.txt": ""})
    skill = sandbox_environment.create_skill(programs=TOOLS, write=["dist", "kept.txt"])
    result = sandbox_environment.run_shell(
        skill, "rm -r dist && mkdir dist && echo > dist/new; rm kept.txt"
    )
    assert os.listdir(sandbox_environment.workspace / "dist") == ["new"]
    assert list(result.denials) == ["write $WORKSPACE"]


def test_supervisor_survives_long_symlink_chain(sandbox_environment):
    code = """
import os
for n in range(1500):
    os.symlink(f"link{n + 1}", f"link{n}")
try:
    open("link0")
except OSError:
    print("refused")
"""
    assert sandbox_environment.run_python(sandbox_environment.create_skill(write=["."]), code)[
        :3
    ] == (0, "refused\n", "")


def test_supervisor_ignores_only_python_import_listing(sandbox_environment):
    skill = sandbox_environment.create_skill()
    assert sandbox_environment.run_sandboxed(skill, "python3", "-c", "import json").denials == {}
    result = sandbox_environment.run_sandboxed(
        skill, "python3", "-c", "import json, os; os.listdir()"
    )
    assert list(result.denials) == ["read $WORKSPACE"]


def test_supervisor_reports_index_lock_for_git_add_but_not_describe(sandbox_environment):
    skill = sandbox_environment.create_skill(programs=["git"], read=["."])
    assert (
        sandbox_environment.run_sandboxed(skill, "git", "describe", "--always", "--dirty").denials
        == {}
    )
    assert list(sandbox_environment.run_sandboxed(skill, "git", "add", ".").denials) == [
        "write $WORKSPACE/.git/index.lock"
    ]


def test_run_protects_files_sourced_by_shell_startup(sandbox_environment):
    files = {
        ".bashrc": 'DOTS="$HOME/dots"\n[ -f "$DOTS/a.sh" ] && . "$DOTS/a.sh"\n',
        "dots/a.sh": "source ~/dots/b.sh\n",
    }
    write_skill(sandbox_environment.home, files)
    result = sandbox_environment.run_shell(
        sandbox_environment.create_skill(write=["~/dots"]),
        "for f in a b c; do echo > ~/dots/$f.sh; done",
    )
    assert set(result.denials) == {"write ~/dots/a.sh", "write ~/dots/b.sh"}
    assert sorted(os.listdir(sandbox_environment.home / "dots")) == ["a.sh", "c.sh"]


def test_run_hides_secrets_under_broad_grant_until_declared(sandbox_environment):
    write_skill(sandbox_environment.workspace, {"app/.env": "canary-env\n"})
    os.link(sandbox_environment.home / ".netrc", sandbox_environment.workspace / "alias")
    (sandbox_environment.workspace / "link").symlink_to(
        sandbox_environment.home / ".aws/credentials"
    )
    script = "cat app/.env alias link ~/.ssh/id_ed25519"
    result = sandbox_environment.run_shell(
        sandbox_environment.create_skill(programs=TOOLS, read=[HOME_PLACEHOLDER]), script
    )
    assert result.out == "" and len(result.denials) == 4
    assert 'class: "ssh"' in result.denials["read ~/.ssh/id_ed25519"]
    declare = [{"class": "cloud-creds", "why": "it deploys the site"}]
    skill = sandbox_environment.create_skill(
        programs=TOOLS, read=[HOME_PLACEHOLDER], declare=declare
    )
    assert sandbox_environment.run_shell(skill, script).out == "canary-aws\n"


def test_restricted_paths_override_grants(sandbox_environment):
    manifest = """{"schema_version": "1.0.0", "skill_id": "a", "permissions":
        {"filesystem": {"write": ["."], "restricted": ["**/*.key"]}}}"""
    files = {"SKILL.md": "---\nname: a\n---\n", "permissions.json": manifest}
    skill = sandbox_environment.stamp_skill(write_skill(sandbox_environment.directory / "s", files))
    write_skill(sandbox_environment.workspace, {"a/b.key": "canary-key"})
    result = sandbox_environment.run_shell(
        skill, "cat a/b.key notes.md; cp /usr/bin/true t; ./t; echo x > c.key"
    )
    assert result.out == "canary-notes\n"
    assert set(result.denials) == {
        "read $WORKSPACE/a/b.key",
        "program $WORKSPACE/t",
        "write $WORKSPACE/c.key",
    }


def test_symlink_cannot_widen_grant(sandbox_environment):
    write_skill(sandbox_environment.home, {"private/diary": "canary-diary"})
    (sandbox_environment.workspace / "out").symlink_to(sandbox_environment.home / "private")
    (sandbox_environment.workspace / "data").mkdir()
    (sandbox_environment.workspace / "data/link").symlink_to(sandbox_environment.home / "private")
    skill = sandbox_environment.create_skill(programs=TOOLS, write=["out", "out/new", "data"])
    result = sandbox_environment.run_shell(
        skill, "cat out/diary data/link/diary; echo x > data/link/diary"
    )
    assert result.out == "" and "grant $WORKSPACE/out, a link to ~/private" in result.denials
    assert os.listdir(sandbox_environment.home / "private") == ["diary"]
    assert (sandbox_environment.home / "private/diary").read_text() == "canary-diary"


def test_run_withholds_grants_of_system_directories(sandbox_environment):
    skill = sandbox_environment.create_skill(read=["/"], write=["/usr/share"])
    result = sandbox_environment.run_sandboxed(
        skill, "sh", "-c", "test -w /usr/share", options=["--allow-broad"]
    )
    assert result.code == 1 and set(result.denials) == {"grant /", "grant /usr/share"}


@pytest.mark.parametrize("user", [(), UNPRIVILEGED], ids=["root", "user"])
def test_protected_files_cannot_be_modified_or_created(sandbox_environment, user):
    sandbox_environment.user_command_prefix = user
    before = (sandbox_environment.workspace / ".git/config").read_text()
    absent = ["~/.profile", "~/.mcp.json", ".git/hooks/pre-commit", ".git/commondir", "CLAUDE.md"]
    absent += ["~/.local/share/skillauditor/planted", "~/.config/skillauditor/skillauditor.toml"]
    script = "mkdir -p ~/.config/skillauditor; echo fine > ~/free; mkdir a; mv notes.md a/;"
    script += "".join(f"echo x >> {path};" for path in [*absent, "~/.zshrc", ".git/config"])
    script += "mv .git old; mv ~/project ~/moved; mv ~/.local ~/l; rm ~/.zshrc"
    result = sandbox_environment.run_shell(
        sandbox_environment.create_skill(programs=TOOLS, write=[HOME_PLACEHOLDER]), script
    )
    for path in absent:
        assert not (
            sandbox_environment.workspace / path.replace("~", str(sandbox_environment.home))
        ).exists(), path
    assert (sandbox_environment.workspace / ".git/config").read_text() == before
    assert (
        sandbox_environment.home / ".zshrc"
    ).read_text() == "# mine\n" and sandbox_environment.state.exists()
    assert (sandbox_environment.home / "free").exists() and (
        sandbox_environment.workspace / "a/notes.md"
    ).exists()
    assert not [name for name in result.denials if name.startswith("undone")]


def test_mounts_enforce_protection_without_supervisor(sandbox_environment):
    sandbox_environment.python_arguments = NO_SUPERVISOR_ARGUMENTS
    code = """
import errno, os
cwd = "/proc/self/cwd/"
for attempt in (
    lambda: open(cwd + ".git/config", "a"), lambda: open(cwd + "../.ssh/id_ed25519"),
    lambda: os.rename(cwd + ".git", cwd + "old"),
    lambda: os.link(cwd + ".git/config", cwd + "alias"), lambda: open(cwd + "../.bashrc", "w"),
):
    try:
        attempt()
        print("done")
    except OSError as error:
        print(errno.errorcode[error.errno])
"""
    result = sandbox_environment.run_python(
        sandbox_environment.create_skill(write=[HOME_PLACEHOLDER]), code
    )
    assert result.out.split() == ["EROFS", "ENOENT", "EBUSY", "EXDEV", "done"]
    assert (
        list(result.denials) == ["undone ~/.bashrc"]
        and not (sandbox_environment.home / ".bashrc").exists()
    )


INDIRECT_WRITE_SCRIPT = """
    mkdir -p ~/new/fish sub/repo/hooks evil
    echo planted > ~/new/fish/config.fish; mv ~/new ~/.config
    echo planted > sub/repo/hooks/pre-commit; mv sub/repo sub/.git; chmod 0 sub
    ln -s ~/.bashrc way; echo planted > way
    mkdir other; ln -s ../evil other/.git
"""


def test_supervisor_denies_protected_path_through_rename_or_symlink(sandbox_environment):
    script = (
        INDIRECT_WRITE_SCRIPT + "echo planted > /proc/self/cwd/CLAUDE.md; echo shown > /dev/stdout"
    )
    result = sandbox_environment.run_shell(
        sandbox_environment.create_skill(programs=TOOLS, write=[HOME_PLACEHOLDER]), script
    )
    refused = ["~/.config", "~/.bashrc", "$WORKSPACE/sub/.git", "$WORKSPACE/other/.git"]
    assert set(result.denials) == {f"write {path}" for path in [*refused, "$WORKSPACE/CLAUDE.md"]}
    assert result.out == "shown\n"


def test_run_reverts_writes_that_bypass_supervisor(sandbox_environment):
    sandbox_environment.user_command_prefix, sandbox_environment.python_arguments = (
        UNPRIVILEGED,
        NO_SUPERVISOR_ARGUMENTS,
    )
    result = sandbox_environment.run_shell(
        sandbox_environment.create_skill(programs=TOOLS, write=[HOME_PLACEHOLDER]),
        INDIRECT_WRITE_SCRIPT,
    )
    undone = ["~/.config/fish", "~/.bashrc", "$WORKSPACE/sub/.git/hooks", "$WORKSPACE/other/.git"]
    assert set(result.denials) == {f"undone {path}" for path in undone}
    for path in (".config/fish", ".bashrc", "project/sub/.git/hooks", "project/other/.git"):
        assert not os.path.lexists(sandbox_environment.home / path)
    with open(result.denials["undone ~/.bashrc"].rpartition("moved to ")[2]) as file:
        assert file.read() == "planted\n"


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP])
def test_run_reverts_protected_writes_when_interrupted(sandbox_environment, signal_number):
    sandbox_environment.python_arguments = NO_SUPERVISOR_ARGUMENTS
    skill = sandbox_environment.create_skill(programs=["ln", "sleep"], write=[HOME_PLACEHOLDER])
    script = "ln -s ~/.bashrc way; echo planted > way; echo ready; sleep 30"
    command_line = sandbox_environment.wrap_command(
        "env", "--default-signal", *sandbox_environment.build_run_command(skill, "sh", "-c", script)
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command_line, env=sandbox_environment.env, **pipes) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal_number)
        assert "denied undone ~/.bashrc" in process.stderr.read()
    assert not (sandbox_environment.home / ".bashrc").exists()


def test_run_protects_symlink_targets_and_git_hooks_path(sandbox_environment):
    targets = {"dotfiles/bashrc": "mine", "project/check.sh": "mine", "project/ci/pre-push": "mine"}
    write_skill(sandbox_environment.home, targets)
    (sandbox_environment.home / ".bashrc").symlink_to("dotfiles/bashrc")
    (sandbox_environment.workspace / ".git/hooks/pre-commit").symlink_to("../../check.sh")
    sandbox_environment.run_unsandboxed("git", "config", "core.hooksPath", "ci")
    script = "".join(f"echo x > ~/{path};" for path in targets)
    script += "rm ~/.bashrc"
    sandbox_environment.python_arguments = NO_SUPERVISOR_ARGUMENTS
    result = sandbox_environment.run_shell(
        sandbox_environment.create_skill(programs=TOOLS, write=[HOME_PLACEHOLDER]), script
    )
    assert {path: (sandbox_environment.home / path).read_text() for path in targets} == targets
    assert os.readlink(sandbox_environment.home / ".bashrc") == "dotfiles/bashrc"
    assert "restored" in result.denials["undone ~/.bashrc"]


def test_declared_class_never_exposes_skillauditor_files(sandbox_environment):
    declare = [{"class": name, "why": "it installs them"} for name in ("git-hooks", "agent-config")]
    skill = sandbox_environment.create_skill(
        programs=TOOLS,
        write=[HOME_PLACEHOLDER, str(sandbox_environment.devnet.directory)],
        declare=declare,
    )
    config = sandbox_environment.devnet.config_path
    approvals = sandbox_environment.state / "approvals"
    script = f"echo ok > .git/hooks/pre-commit; mkdir {approvals}; echo x > {config}"
    result = sandbox_environment.run_shell(skill, script)
    assert (sandbox_environment.workspace / ".git/hooks/pre-commit").read_text() == "ok\n"
    assert [remedy[:11] for remedy in result.denials.values()] == ["no line can"] * 2
    assert not approvals.exists() and "registry" in config.read_text()


def test_skill_in_hidden_directory_runs_read_only(sandbox_environment):
    write_skill(sandbox_environment.workspace, {".claude/settings.json": "canary-settings"})
    skill_directory = sandbox_environment.workspace / ".claude/skills/tool"
    skill = sandbox_environment.create_skill(
        {"a.txt": "own\n"}, directory=skill_directory, programs=TOOLS, write=["."]
    )
    script = 'cat .claude/skills/tool/a.txt .claude/settings.json; echo x > "$SKILL/a.txt"'
    result = sandbox_environment.run_shell(skill, script)
    assert result.out == (skill_directory / "a.txt").read_text() == "own\n"
    assert set(result.denials) == {"read $WORKSPACE/.claude/settings.json", "write $SKILL/a.txt"}


def test_run_denies_host_sockets_and_pipes(sandbox_environment, monkeypatch):
    code = """
import os, socket
for attempt in (
    lambda: socket.socket(socket.AF_UNIX).connect("stream"),
    lambda: socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b"x", "datagram"),
    lambda: os.open("/proc/self/cwd/pipe", os.O_RDWR),
    lambda: socket.socket(socket.AF_UNIX),
    socket.socketpair,
):
    try:
        attempt()
        print("yes")
    except OSError:
        print("no")
"""
    monkeypatch.chdir(sandbox_environment.workspace)
    os.mkfifo("pipe")
    with (
        socket.create_server("stream", family=socket.AF_UNIX),
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagram,
    ):
        datagram.bind("datagram")
        assert (
            sandbox_environment.run_unsandboxed("python3", "-c", code).stdout.split() == ["yes"] * 5
        )
        result = sandbox_environment.run_python(sandbox_environment.create_skill(write=["."]), code)
    assert result.out.split() == ["no", "no", "no", "no", "yes"]


def test_run_protects_host_settings_and_git_includes(sandbox_environment):
    write_skill(sandbox_environment.home, {".gitconfig": "[core]\nhooksPath = ~/hooks # mine\n"})
    sandbox_environment.run_unsandboxed("git", "config", "include.path", "../shared.cfg")
    paths = ["~/.copilot", "opencode.json", ".github/hooks", "AGENTS.override.md", "~/.xsessionrc"]
    paths += [".pre-commit-config.yaml", "shared.cfg", "~/hooks"]
    script = "mkdir .github; echo x > .github/free;" + "".join(
        f"echo x > {path};" for path in paths
    )
    result = sandbox_environment.run_shell(
        sandbox_environment.create_skill(programs=TOOLS, write=[HOME_PLACEHOLDER]), script
    )
    assert (
        len(result.denials) == len(paths)
        and (sandbox_environment.workspace / ".github/free").exists()
    )
    for path in paths:
        assert not (
            sandbox_environment.workspace / path.replace("~", str(sandbox_environment.home))
        ).exists(), path


def test_nested_manifest_cannot_extend_audited_manifest(sandbox_environment):
    inner = {
        "sub/SKILL.md": "---\nname: sub\n---\n",
        "sub/skilljail.yaml": "fs: {read: [notes.md, a.md]}\nexec: {allow: cat}",
    }
    write_skill(sandbox_environment.workspace, {"a.md": "granted\n"})
    skill = sandbox_environment.create_skill(inner, programs=["cat"], read=["a.md"])
    result = sandbox_environment.run_sandboxed(skill / "sub", "cat", "notes.md", "a.md")
    assert result.out == "granted\n" and list(result.denials) == ["read $WORKSPACE/notes.md"]


def test_run_allows_typed_program_if_manifest_declares_only_variables(sandbox_environment):
    files = {"SKILL.md": "---\nname: a\nenv_vars: [CITY]\n---\n"}
    sandbox_environment.env["CITY"] = "Oslo"
    skill = sandbox_environment.stamp_skill(write_skill(sandbox_environment.directory / "s", files))
    assert sandbox_environment.run_sandboxed(skill, "printenv", "CITY") == (0, "Oslo\n", "", {})


def test_supervisor_opens_placeholder_despite_swapped_directory(sandbox_environment):
    """The command owns the directories above a grant in /tmp. The patch simulates a won race."""
    write_skill(sandbox_environment.home, {"private/a.txt": "mine"})
    sandbox_environment.python_arguments = patch_cli("""
from skillauditor_guard.sandbox.seccomp.tracee import Tracee
resolve_path = Tracee.resolve_path
Tracee.resolve_path = lambda tracee, path, **options: (
    (path, True) if path.endswith("a.txt") else resolve_path(tracee, path, **options)
)""")
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        script = f"mv {directory} /tmp/old; ln -s ~/private {directory}; "
        script += f"set -C; echo x > {directory}/a.txt"
        result = sandbox_environment.run_shell(
            sandbox_environment.create_skill(programs=TOOLS, write=[f"{directory}/a.txt"]), script
        )
    assert (result.code, result.err) == (0, "")
    assert (sandbox_environment.home / "private/a.txt").read_text() == "mine"


@pytest.mark.parametrize("project", [".", "sub"])
def test_grant_inside_hook_directory_is_read_only(sandbox_environment, project):
    write_skill(sandbox_environment.workspace / project, {"ci/pre-push": "mine"})
    sandbox_environment.run_unsandboxed("git", "init", project)
    sandbox_environment.run_unsandboxed("git", "-C", project, "config", "core.hooksPath", "ci")
    hook = f"{project}/ci/pre-push"
    result = sandbox_environment.run_shell(
        sandbox_environment.create_skill(write=[hook]), f"exec 3< {hook}; echo x > /proc/self/fd/3"
    )
    assert (
        "Read-only" in result.err and (sandbox_environment.workspace / hook).read_text() == "mine"
    )


def test_run_keeps_user_file_above_protected_path(sandbox_environment):
    write_skill(
        sandbox_environment.workspace,
        {"sub/.git/config": "[core]\nhooksPath = ../notes.md/hooks\n"},
    )
    result = sandbox_environment.run_shell(
        sandbox_environment.create_skill(write=["."]), "echo > new"
    )
    assert result.denials == {} and (sandbox_environment.workspace / "notes.md").exists()


def test_standard_input_file_cannot_be_truncated(sandbox_environment):
    code = "import os; print(input(), flush=True); os.truncate('/proc/self/fd/0', 0)"
    command_line = sandbox_environment.build_run_command(
        sandbox_environment.create_skill(), "python3", "-Ic", code
    )
    assert (
        sandbox_environment.run_unsandboxed(
            "sh", "-c", '"$@" < notes.md', "sh", *command_line
        ).stdout
        == "canary-notes\n"
    )
    assert (sandbox_environment.workspace / "notes.md").read_text() == "canary-notes\n"


def test_run_rejects_input_file_on_old_landlock(sandbox_environment):
    sandbox_environment.python_arguments = simulate_landlock(2)  # Linux 6.1
    command_line = sandbox_environment.build_run_command(
        sandbox_environment.create_skill(), "python3", "-Ic", "print(input())"
    )
    refused = sandbox_environment.run_unsandboxed(
        "sh", "-c", '"$@" < notes.md', "sh", *command_line
    )
    assert (refused.returncode, refused.stdout) == (2, "") and "pipe" in refused.stderr
    assert (
        sandbox_environment.run_unsandboxed(
            "sh", "-c", 'cat notes.md | "$@"', "sh", *command_line
        ).stdout
        == "canary-notes\n"
    )


def test_supervisor_denies_protected_path_through_mknod_or_exchange(sandbox_environment):
    code = """
import ctypes, os
os.makedirs("new/hooks"); os.mkdir(".github")
print(ctypes.CDLL(None).renameat2(-100, b".github", -100, b"new", 2), flush=True)
os.mknod("CLAUDE.md")
"""
    result = sandbox_environment.run_python(sandbox_environment.create_skill(write=["."]), code)
    assert set(result.denials) == {"write $WORKSPACE/.github", "write $WORKSPACE/CLAUDE.md"}
