"""Read a skill's declared name, without a YAML parser when the result is unambiguous."""

from skillauditor.skill.identity import Skill
lazy from skillauditor.skill.frontmatter import parse_metadata

MAX_READ_BYTES = 64 * 1024


def normalize_name(name: str) -> str:
    """Keep only letters and digits, since hosts ignore case, quotes and punctuation."""
    return "".join(filter(str.isalnum, name.casefold()))


def parse_declared_name(content: bytes) -> str | None:
    """Return the `name` field of a SKILL.md that contains `content`, or None."""
    return parse_frontmatter_name(
        extract_frontmatter(content[:MAX_READ_BYTES], is_complete=len(content) < MAX_READ_BYTES)
        or ""
    )


def parse_frontmatter_name(text: str) -> str | None:
    """Return the `name` field of the frontmatter `text`, or None."""
    first_line, _, rest = text.partition("\n")
    is_plain = first_line.startswith("name: ") and rest[:1].isalpha() and "name:" not in rest
    if is_plain and first_line[6:].replace("-", "_").isidentifier():  # the common case
        return first_line[6:]
    values = extract_plain_names(text)
    if values is not None and len(values) == 1:
        return values[0].partition(" #")[0].strip().strip("\"'") or None
    if not text:
        return None

    name = parse_metadata(
        Skill.from_files({"SKILL.md": f"---\n{text}\n---\n".encode()})
    ).fields.get("name")
    return name.strip() or None if isinstance(name, str) else None


def extract_frontmatter(head: bytes, *, is_complete: bool) -> str | None:
    """Return the frontmatter: empty if there is none, None if it continues after `head`."""
    head = head.removeprefix(b"\xef\xbb\xbf").lstrip() + b"\n" * is_complete
    if b"---" not in head[:64] and (is_complete or len(head) >= 64):
        return ""
    # The line after the opening delimiter cannot close the frontmatter in Gemini CLI.
    start = offset = head.find(b"\n") + 1
    while (offset := head.find(b"\n---", offset) + 1) and (end := head.find(b"\n", offset)) > 0:
        if head[offset:end].rstrip(b" \t\r") == b"---":
            return head[start : offset - 1].decode(errors="replace")
    return head[start:].decode(errors="replace") if is_complete else None


def extract_plain_names(text: str) -> list[str] | None:
    """Return the value of each `name:` line, or None if parsers could disagree on the values.

    Indented lines count, because Gemini CLI uses them when the YAML is invalid.
    """
    lines = text.splitlines()
    if "---" in text or len(lines) != len(text.removesuffix("\n").split("\n")):
        return None if text else []
    values = []
    key = None
    for line in lines:
        stripped = line.strip().lstrip("\ufeff \t")
        if not stripped or stripped[0] == "#":
            continue
        if line[0] not in " \t-":
            key, colon, _ = line.partition(":")
            if not (colon and key.replace("-", "_").isidentifier()):
                return None
        elif key in (None, "name"):
            return None
        if (
            "name:" in stripped
            and not normalize_name(stripped.partition("name:")[0])
            and stripped[0] != "-"
        ):
            value = stripped.partition("name:")[2].strip()
            is_unclosed = value[:1] in ("'", '"') and value.count(value[0]) != 2
            if value[:1] in "*&!|>[{#" or "\\" in value or "\t" in value or is_unclosed:
                return None
            values.append(value)
    return values
