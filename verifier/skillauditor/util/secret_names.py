"""The one rule for whether a variable's name says that its value is a secret."""

import re

_WORD_SEPARATOR = re.compile(r"[^A-Za-z]+|(?<=[a-z])(?=[A-Z])")
# These match the name's words, in upper case and joined by `_`.
_SECRET = re.compile(
    r"(?:TOKEN|SECRET|PASS(?:WORD|WD|PHRASE)|CREDENTIAL|MNEMONIC)"
    r"(?:S|VALUE|STRING|HASH)?(?:_|$)"
    r"|(?:^|_)(?:(?:SSH|DB|PG)?PASS|PAT|CREDS?|COOKIES?|DSN)(?:_|$)"
    # These URLs usually contain a password or a token.
    r"|(?:^|_)(?:DATABASE|REDIS|MONGO(?:_?DB)?|POSTGRES(?:QL)?|MYSQL|WEBHOOK)_UR[IL](?:_|$)"
    r"|(?:^|_)(?:SEED|RECOVERY)_?PHRASE(?:_|$)|(?:_|SQL|DB)PWD$"
)
_KEY = re.compile(r"(?<!MON|DON|TUR|HOC|JOC|HOT)KEY(?:PAIR)?S?(?:_|$)")
_PUBLIC_KEY = re.compile(r"(?:^|_)(?:PUBLIC|PUBLISHABLE|PUB_?KEY)")
# The value describes or locates a secret, or the word has another meaning.
_NOT_SECRET = re.compile(
    r"_(?:FILE|PATH|DIR|NAME|TYPE|COUNT|LIMIT|LENGTH|SIZE|TTL|EXPIRY|ADDRESS)$"
    r"|TOKEN_(?:UR[IL]|ENDPOINT|BUDGET|ID)$"
    r"|(?:^|_)(?:MAX|MIN|NUM|TOTAL|INPUT|OUTPUT|PROMPT|COMPLETION|THINKING)_(?:[A-Z]+_)?TOKENS$"
    r"|(?:^|_)PASS_(?:THROUGH|RATE)$"
)


def is_secret_name(name: str) -> bool:
    """Return whether an environment variable or identifier called `name` holds a secret.

    It compares words, so `DB_PASS` and `dbPass` match, and `PATH` and `PASSTHROUGH` do not.
    """
    words = "_".join(filter(None, _WORD_SEPARATOR.split(name))).upper()
    if _NOT_SECRET.search(words):
        return False
    if _SECRET.search(words):
        return True
    return bool(_KEY.search(words)) and ("PRIVATE" in words or not _PUBLIC_KEY.search(words))
