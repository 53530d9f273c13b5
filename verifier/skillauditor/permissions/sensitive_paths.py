"""Sensitive classes: paths that are inaccessible unless a manifest declares their class.

The class names are those of SkillJail, another skill sandbox, so that its manifests have the same
meaning here.
"""

from typing import Literal, NamedTuple

from skillauditor.permissions.model import Permissions
from skillauditor.permissions.paths import abbreviate_home, is_path_covered

Access = Literal["read", "write"]


class SensitiveClass(NamedTuple):
    """A named group of sensitive paths."""

    description: str
    is_secret: bool
    """Whether reading requires a declaration. Writing always does."""
    paths: tuple[str, ...]
    """Under `~`, absolute, or anywhere if they start with `**/`."""


def _prefix_names(directory: str, names: str) -> tuple[str, ...]:
    """Return `directory/name` for each space-separated name in `names`."""
    return tuple(f"{directory}/{name}" for name in names.split())


_MACOS_APP_SUPPORT = "~/Library/Application Support"

SENSITIVE_CLASSES = {
    "ssh": SensitiveClass("SSH keys", True, ("~/.ssh",)),
    "cloud-creds": SensitiveClass(
        "cloud credentials",
        True,
        _prefix_names("~", ".aws .azure .boto .fly .oci .s3cfg .config/doctl .config/gcloud"),
    ),
    "secrets": SensitiveClass(
        "tokens, keys and .env files",
        True,
        _prefix_names(
            "~", ".netrc .npmrc .pypirc .pgpass .vault-token .kube .gnupg .password-store"
        )
        + _prefix_names("~", ".terraform.d .docker/config.json .gem/credentials .ethereum .foundry")
        + _prefix_names("~", ".cargo/credentials .cargo/credentials.toml .cache/huggingface/token")
        + _prefix_names("~/.config", "gh git/credentials hub op configstore rclone")
        + _prefix_names(
            "**", ".env .env.local .env.development .env.production .env.staging .envrc"
        )
        + _prefix_names("**", ".git-credentials .htpasswd id_rsa id_ecdsa id_ed25519")
        + _prefix_names("**", "credentials.json secrets.json service-account.json"),
    ),
    "keychain": SensitiveClass(
        "the system's password store",
        True,
        (*_prefix_names("~", "Library/Keychains .local/share/keyrings"), "/Library/Keychains"),
    ),
    "browser": SensitiveClass(
        "browser profiles",
        True,
        _prefix_names("~", ".mozilla Library/Cookies Library/Safari")
        + _prefix_names("~/.config", "BraveSoftware chromium google-chrome microsoft-edge")
        + _prefix_names(_MACOS_APP_SUPPORT, "Arc BraveSoftware Firefox Google/Chrome")
        + (f"{_MACOS_APP_SUPPORT}/Microsoft Edge",),
    ),
    "history": SensitiveClass(
        "command history",
        True,
        _prefix_names("~", ".bash_history .zsh_history .zsh_sessions .python_history .psql_history")
        + _prefix_names(
            "~", ".mysql_history .node_repl_history .lesshst .viminfo .local/share/fish"
        ),
    ),
    "shell-rc": SensitiveClass(
        "shell start-up files",
        True,
        _prefix_names("~", ".profile .bashrc .bash_profile .bash_login .bash_logout .bash_aliases")
        + _prefix_names("~", ".zshrc .zshenv .zprofile .zlogin .inputrc .config/fish")
        + _prefix_names(
            "~", ".zlogout .kshrc .cshrc .tcshrc .login .bashrc.d .bash_completion .oh-my-zsh"
        )
        + _prefix_names("~", ".xprofile .xinitrc .xsession .xsessionrc .pam_environment")
        + _prefix_names("~/.config", "environment.d nushell powershell zsh")
        + _prefix_names("/etc", "profile profile.d bashrc bash.bashrc zshrc zsh"),
    ),
    "agent-config": SensitiveClass(
        "agents' settings and instructions",
        True,
        _prefix_names("**", ".agents .claude .codex .cursor .gemini .openclaw .opencode .vscode")
        + _prefix_names("**", ".mcp.json AGENTS.md CLAUDE.md CLAUDE.local.md GEMINI.md SOUL.md")
        + _prefix_names(
            "**", "AGENTS.override.md opencode.json opencode.jsonc .cursorrules .clinerules"
        )
        + _prefix_names("**", ".copilot .windsurf .windsurfrules")
        + _prefix_names(
            "**/.github", "agents copilot copilot-instructions.md hooks instructions skills"
        )
        + _prefix_names(
            "~", ".claude.json .clawdbot .continue .skilljail .local/share/skillauditor"
        )
        + _prefix_names("~/.config", "opencode skillauditor Code/User"),
    ),
    "git-hooks": SensitiveClass(
        "git's hooks and settings",
        False,
        _prefix_names("**", ".git/hooks .git/config .gitconfig .gitattributes .githooks .husky")
        + _prefix_names("**", ".pre-commit-config.yaml lefthook.yml .lefthook.yml")
        + ("~/.config/git",),
    ),
    "launch-agents": SensitiveClass(
        "services and scheduled jobs",
        False,
        _prefix_names(
            "~", ".config/autostart .config/systemd .local/share/systemd Library/LaunchAgents"
        )
        + _prefix_names("/etc", "cron.d cron.daily cron.hourly crontab systemd")
        + _prefix_names("/Library", "LaunchAgents LaunchDaemons")
        + ("/var/spool/cron",),
    ),
    "package-managers": SensitiveClass(
        "installed programs and libraries",
        False,
        _prefix_names(
            "~", "bin .local/bin .local/lib .cargo/bin go/bin .npm .nvm .pyenv .rbenv .bun"
        )
        + _prefix_names("~", ".deno .yarn .pnpm-store Library/Python")
        + ("/usr/local/bin", "/usr/local/lib", "/opt/homebrew"),
    ),
}

FORBIDDEN_PROGRAMS = frozenset(
    {"at", "bwrap", "chroot", "crontab", "doas", "launchctl", "nsenter", "open", "osascript"}
    | {"pkexec", "sandbox-exec", "su", "sudo", "systemctl", "systemd-run", "unshare", "xdg-open"}
)
"""Programs whose purpose is to run a command outside the caller's sandbox."""


def classify_path(path: str, access: Access) -> list[str]:
    """Return the classes that restrict `access` and contain a manifest `path`, such as `~/.ssh`."""
    if path.partition("/")[0] in ("$SKILL", "$TMP"):
        return []
    path = abbreviate_home(path)
    return [
        name
        for name, sensitive_class in SENSITIVE_CLASSES.items()
        if (sensitive_class.is_secret or access == "write")
        and any(is_path_covered(root, path) for root in sensitive_class.paths)
    ]


def find_accessible_classes(permissions: Permissions, access: Access) -> list[str]:
    """Return the declared classes to which some rule grants `access`."""
    rules = permissions.write + (permissions.read if access == "read" else ())
    effective_rules = [
        abbreviate_home(rule)
        for rule in rules
        if rule.partition("/")[0] not in ("$SKILL", "$TMP")
        and not any(is_path_covered(denied, rule) for denied in permissions.denied)
    ]
    return [
        name
        for name in permissions.declared
        if (SENSITIVE_CLASSES[name].is_secret or access == "write")
        # A `**` path may exist under any directory, so assume that every rule reaches it.
        and any(
            root.startswith("**")
            or is_path_covered(root, rule)
            or is_path_covered(_strip_globstar(rule), root)
            for rule in effective_rules
            for root in SENSITIVE_CLASSES[name].paths
        )
    ]


def find_undeclared_classes(permissions: Permissions) -> list[tuple[str, str]]:
    """Return `(rule, class name)` for each rule that is inside an undeclared class."""
    accesses: tuple[tuple[Access, tuple[str, ...]], ...]
    accesses = ("read", permissions.read), ("write", permissions.write)
    return [
        (rule, name)
        for access, rules in accesses
        for rule in rules
        for name in classify_path(rule, access)
        if name not in permissions.declared
    ]


def _strip_globstar(rule: str) -> str:
    """Return the part of `rule` before its first `**`."""
    return rule.partition("/**")[0] or "/"
