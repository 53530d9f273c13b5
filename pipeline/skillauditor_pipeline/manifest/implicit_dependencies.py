"""The programs and files that a command uses without the skill naming them."""

import re
from collections.abc import Iterator

_ASSEMBLER_AND_LINKER = "as ld"
_CHILD_PROGRAMS = {
    **dict.fromkeys(("gunzip", "zcat"), "gzip"),
    **dict.fromkeys(("egrep", "fgrep"), "grep"),
    **dict.fromkeys(("diff3", "sdiff"), "diff"),
    **dict.fromkeys(("cc", "c++", "gcc", "g++", "clang"), _ASSEMBLER_AND_LINKER),
    **dict.fromkeys(("npm", "npx", "pnpm", "yarn"), "node sh"),
    **dict.fromkeys(("make", "watch"), "sh"),
    "cargo": f"rustc cc {_ASSEMBLER_AND_LINKER}",
    "rustc": f"cc {_ASSEMBLER_AND_LINKER}",
    "gh": "git",
    "xargs": "echo",
    "bunzip2": "bzip2",
    **dict.fromkeys(("unxz", "xzcat"), "xz"),
    "zdiff": "gzip diff expr sh",
    "zgrep": "gzip grep sed expr sh",
    "zipgrep": "unzip egrep grep sed sh",
}
PROGRAM_CONFIG_FILES = {
    "git": "/etc/gitconfig ~/.gitconfig ~/.config/git/attributes ~/.config/git/config"
    " ~/.config/git/ignore",
    "wget": "/etc/wgetrc",
}
"""The files that a program reads on every start, where they exist."""
# Each compressor's short tar flag, and a pattern for its long option or archive suffix.
_COMPRESSORS = {
    "gzip": ("z", r"--g(?:un)?zip|\.t?gz"),
    "bzip2": ("j", r"--bzip2|\.t?bz2?"),
    "xz": ("J", r"--xz|--lzma|\.t?xz|\.lzma"),
    "zstd": (None, r"--zstd|\.t?zst"),
}
_COMPRESSOR_OPTION = re.compile(
    r"(?:--(?:use-)?compress-program[= ]|^tar (?:.* )?-I ?)(?:\S*/)?([\w.+-]+)"
)


def find_implicit_programs(command_line: str) -> Iterator[str]:
    """Yield the programs that `command_line` starts indirectly."""
    name, *words = command_line.split() or [""]
    yield from _CHILD_PROGRAMS.get(name, "").split()
    programs = _COMPRESSOR_OPTION.findall(command_line)
    if name == "tar":
        flags = _parse_tar_flags(words)
        programs += [
            program
            for program, (letter, pattern) in _COMPRESSORS.items()
            if letter in flags or re.search(rf"(?:{pattern})(?!\S)", command_line)
        ]
    if name == "git" and "archive" in words and re.search(r"tar\.gz|tgz", command_line):
        programs += ["gzip", "sh"]
    yield from programs
    if programs and name == "tar":
        yield "sh"  # GNU tar starts its compressor through a shell


def _parse_tar_flags(words: list[str]) -> set[str]:
    """Return tar's single-letter flags. The dash is optional in the first argument."""
    dashed = [f"-{word.removeprefix('-')}" for word in words[:1]] + words[1:]
    return {letter for word in dashed if re.fullmatch("-[a-zA-Z]+", word) for letter in word[1:]}
