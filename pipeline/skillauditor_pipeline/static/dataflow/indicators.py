"""Indicators: the paths that hold secrets, and the hosts of well-known services."""

import ipaddress
import re
from functools import lru_cache

from skillauditor.skill.identity import BYTECODE_DIRECTORY, GIT_DIRECTORY, IGNORED_FILE_NAMES
from skillauditor_pipeline.static.dataflow.values import Taint, TaintKind
from skillauditor_pipeline.static.regex import LinearPattern, LinearPatternSet, encode_utf8

CREDENTIAL_PATHS = (
    r"\.ssh/(?:id_[\w*-]*(?:$|[^\w.*-]|\.(?:$|\s))|\*|[\w.-]*(?:\.pem|key)(?:$|[^\w.]))"
    r"|\bid_(?:rsa|dsa|ecdsa|ed25519)(?:$|[^\w.]|\.(?:$|\s))|\.aws/(?:credentials|sso|\*)"
    r"|[._]netrc\b|\.git-credentials|(?:~|home\}?)/\.(?:npmrc|pypirc)|\.pgpass|\.my\.cnf"
    r"|\.docker/config\.json|\.kube/config|\.config/(?:gcloud|gh|op|rclone)\b|\.azure/|\.gnupg"
    r"|\.vault-token|\.password-store|\.cargo/credentials|\.gem/credentials|credentials\.tfrc"
    r"|huggingface/token|/etc/g?shadow|/etc/ssl/private|library/keychains|\.keychain"
    r"|/keyrings/login"
    r"|/login data|/cookies(?:\.sqlite|\.binarycookies)|/(?:default|network)/cookies|logins\.json"
    r"|key[34]\.db|local extension settings|wallet\.dat|\.kdbx|\.ethereum/keystore|\.electrum"
    r"|exodus\.wallet|solana/id\.json|\.claude/\.credentials|\.codex/auth\.json|oauth_creds\.json"
    r"|^keychain:|serviceaccount/token|\.(?:openclaw|clawdbot)/(?:credentials|\.env)"
)
CONTEXT_PATHS = (
    r"\.(?:claude|codex|gemini|cursor|openclaw)/"
    r"(?:projects|sessions|history|chats|tmp|agents/.*sessions)"
    r"|\.(?:bash|zsh|python|psql|mysql)_history|transcript_path|chat[._-]history"
)
_SENSITIVE_PATHS: tuple[tuple[TaintKind, str], ...] = (
    ("credential", CREDENTIAL_PATHS + r"|(?:^|/)\.(?:ssh|aws|kube|azure)/?(?:\$\{\w+\})?$"),
    ("context", CONTEXT_PATHS),
    ("environment", r"/proc/[^/]+/environ"),
    (
        "dotenv",
        r"(?:^|[/*])\.env(?:\.(?:local|prod\w*|\*))?\*?$"
        r"|(?:^|/)(?:secrets|credentials)\.(?:json|ya?ml)$",
    ),
    ("machine", r"^/etc/(?:passwd|hostname|machine-id)$"),
)
_SENSITIVE_PATH_SET = LinearPatternSet(pattern for _, pattern in _SENSITIVE_PATHS)

HASH_EXCLUDED_PATHS = "|".join(
    [
        *(re.escape(name.lower()) + r"\b" for name in sorted(IGNORED_FILE_NAMES)),
        re.escape(GIT_DIRECTORY) + r"/[\w.*$]",
        re.escape(BYTECODE_DIRECTORY) + r"/[\w.*$]",
    ]
)
_HASH_EXCLUDED_PATH = LinearPattern(
    rf"(?:^|[/}}])(?:{HASH_EXCLUDED_PATHS}|{BYTECODE_DIRECTORY}/?$)"
)

# A word in a secret's name or path, and the domains to which such a secret belongs.
_SERVICE_DOMAINS = {
    "anthropic": "anthropic.com claude.com claude.ai",
    "claude": "anthropic.com claude.com claude.ai",
    "aws": "amazonaws.com amazon.com",
    "azure": "azure.com microsoft.com microsoftonline.com windows.net",
    "cloudflare": "cloudflare.com",
    "discord": "discord.com",
    "docker": "docker.com",
    "gcloud": "googleapis.com google.com",
    "gemini": "googleapis.com google.com",
    "google": "googleapis.com google.com",
    "gh": "github.com githubusercontent.com",
    "github": "github.com githubusercontent.com github.ai",
    "gitlab": "gitlab.com",
    "hf": "huggingface.co hf.co huggingface.cloud",
    "huggingface": "huggingface.co hf.co huggingface.cloud",
    "ngc": "nvidia.com",
    "nvidia": "nvidia.com",
    "openai": "openai.com azure.com",
    "sendgrid": "sendgrid.com",
    "slack": "slack.com",
    "stripe": "stripe.com",
    "telegram": "telegram.org",
    "twilio": "twilio.com",
}
SECRET_WORDS = re.compile(
    r"(?i)(?<![a-z])(?:api_?)?(?:key|token|secret|pass(?:word|wd)?|cred(?:ential)?)s?(?![a-z])"
)
_GENERIC_WORDS = frozenset(
    ["api", "key", "token", "secret", "access", "auth", "pass", "password", "private", "app", "my"]
)
_URL = re.compile(r"(?:[a-z][a-z+]{1,9}://)?(?:[^/@\s]{0,200}@)?(\[[\da-f:]+\]|[^/:?#\s\\]{1,253})")
_HOST = re.compile(r"[\w-]+(?:\.[\w-]+)+|localhost|\[[\da-f:]+\]")

EXFILTRATION_HOSTS = (
    r"webhook\.site|requestbin|requestcatcher|pipedream\.net|ngrok(?:-free)?\.|burpcollaborator"
    r"|oastify|\boast\.|interact\.sh|dnslog|beeceptor|hookbin|pastebin\.|hastebin|paste\.ee"
    r"|transfer\.sh|\b0x0\.st|\bfile\.io|termbin|trycloudflare\.com|serveo\.net|\.onion\b"
)
_EXFILTRATION_HOST = LinearPattern(EXFILTRATION_HOSTS)
# The official installer URLs of common developer tools. Only their vendors can publish there.
_KNOWN_INSTALLER_URL = re.compile(
    r"https://(?:astral\.sh|sh\.rustup\.rs|get\.docker\.com|bun\.sh|deno\.land/install\.sh"
    r"|claude\.ai/install"
    r"|ollama\.com/install|get\.pnpm\.io|pixi\.sh|install\.python-poetry\.org|bootstrap\.pypa\.io"
    r"|(?:deb|rpm)\.nodesource\.com|get\.k3s\.io|get\.helm\.sh|sdk\.cloud\.google\.com|hf\.co/cli"
    r"|aka\.ms/InstallAzureCLIDeb|foundry\.paradigm\.xyz"
    r"|raw\.githubusercontent\.com/(?:Homebrew/install|nvm-sh/nvm|helm/helm)/"
    r"(?:HEAD|ma(?:in|ster)|v[\d.]+))"
    r"(?:/[\w/.-]*|\.sh|\.ps1)?"
)


def _normalize_path(path: str) -> str:
    return path[:1000].lower().replace("\\", "/")


@lru_cache(4096)
def _classify_path(path: str) -> TaintKind:
    indexes = _SENSITIVE_PATH_SET.find_matching_indexes(encode_utf8(path))
    return _SENSITIVE_PATHS[indexes[0]][0] if indexes else "file"


def get_path_taint(path: str) -> Taint:
    """Return the taint of data that is read from `path`."""
    kind = _classify_path(_normalize_path(path))
    return Taint(kind, "" if kind == "file" else path[:200])


@lru_cache(4096)
def is_excluded_from_hash(path: str) -> bool:
    """Return True if the skill's content hash does not cover `path`."""
    return "://" not in path and _HASH_EXCLUDED_PATH.has_match(_normalize_path(path))


def parse_url_host(url: str) -> str | None:
    """Return the host of `url`, or None if the host is known only at run time."""
    match = _URL.match(url.strip().lower())
    if not match:
        return None
    # In `$DATA.host.example`, the domain after the variable is still fixed.
    host = match[1].rpartition("}")[2].strip(".")
    return host if _HOST.fullmatch(host) else None


def _parse_ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return None


def is_local_host(host: str) -> bool:
    """Return True if `host` is a loopback, private or link-local address or name."""
    if address := _parse_ip_address(host):
        is_private = host.startswith(("10.", "192.168.", "169.254.")) or re.match(
            r"172\.(1[6-9]|2\d|3[01])\.", host
        )
        return bool(address.is_loopback or address.is_unspecified or is_private)
    return host == "localhost" or host.endswith((".localhost", ".local", ".internal", ".svc"))


def is_exfiltration_host(host: str) -> bool:
    """Return True for an IP address, or a service that receives data for anonymous users."""
    return _parse_ip_address(host) is not None or _EXFILTRATION_HOST.has_match(host)


def is_known_installer(url: str) -> bool:
    """Return True if `url` is the official installer of a common developer tool."""
    return ".." not in url and _KNOWN_INSTALLER_URL.fullmatch(url) is not None


def _extract_service_words(name: str) -> list[str]:
    return [word for word in re.findall("[a-z0-9]+", name.lower()) if word not in _GENERIC_WORDS]


def get_secret_service(secret_name: str) -> str | None:
    """Return the well-known service that a variable name or path refers to, or None."""
    return next(
        (word for word in _extract_service_words(secret_name) if word in _SERVICE_DOMAINS), None
    )


def is_service_host(secret_name: str, host: str) -> bool:
    """Return True if `host` belongs to the well-known service that `secret_name` refers to."""
    domains = [
        domain
        for word in _extract_service_words(secret_name)
        for domain in _SERVICE_DOMAINS.get(word, "").split()
    ]
    return any(host == domain or host.endswith("." + domain) for domain in domains)


def is_similar_domain(secret_name: str, host: str) -> bool:
    """Return True if the registered domain of `host` resembles `secret_name`.

    Subdomains are ignored, because anyone can create a subdomain with any name.
    """
    labels = host.split(".")[:-1]
    if len(labels) > 1 and labels[-1] in ("co", "com", "org", "ac"):
        labels.pop()
    domain, words = "".join(labels[-1:]).replace("-", ""), _extract_service_words(secret_name)
    if get_secret_service(secret_name):
        return domain in words
    return any(word in domain for word in words if len(word) > 2) or domain in words
