"""Reads the host's command line from its process, since hook events do not include it."""

import os
import sys
from collections.abc import Iterator
lazy from subprocess import PIPE, run

from skillauditor_guard.hook import BOOTSTRAP_CODE

_SHELLS = ("sh", "bash", "dash", "zsh", "fish")
_MAX_WRAPPERS = 8
_MAX_WORDS_PER_ARGUMENT = 8


class ParentProcess:
    """The hook's nearest ancestor that is neither a shell nor a wrapper of the hook command."""

    def __init__(self, procfs_path: str = "/proc") -> None:
        self._procfs_path = procfs_path if os.path.exists(f"{procfs_path}/self/cmdline") else None
        self._command_lines: list[list[str]] = []
        self._pids = [os.getppid()]
        self.has_command_line = True
        """False if the system hides the host's command line."""
        start_time, read_process = (
            "",
            self._read_proc_files if self._procfs_path else _read_ps_output,
        )
        while self._pids[-1] and len(self._command_lines) < _MAX_WRAPPERS:
            try:
                parent, start_time, command_line = read_process(self._pids[-1])
            except OSError, ValueError:
                self.has_command_line = False
                break
            self._pids.append(parent)
            self._command_lines.append(command_line)
            if os.path.basename(command_line[0]) not in _SHELLS and BOOTSTRAP_CODE not in " ".join(
                command_line
            ):
                break
        host_pid = self._pids[-2:][0]  # the last PID is the host's parent
        self.process_key = f"{host_pid}p{start_time}" if self.has_command_line else ""
        """The process ID and start time, since process IDs are reused."""

    def get_option_values(self, flag: str, *, variadic: bool = False) -> list[str]:
        """Return the argument after each `flag` or, if `variadic`, all up to the next option."""
        values = []
        for command_line in self._command_lines:
            for words in _iter_flag_arguments(flag, command_line):
                if self._procfs_path:
                    values += words if variadic else words[:1]
                else:  # `ps` does not delimit arguments, so any sequence of words may be one
                    starts = range(len(words) if variadic else 1)
                    ends = range(1, min(len(words), _MAX_WORDS_PER_ARGUMENT) + 1)
                    values += [
                        " ".join(words[index : index + count]) for index in starts for count in ends
                    ]
        return list(dict.fromkeys(values))

    def get_working_directories(self) -> list[str]:
        """Return the working directories of the host and of its parent process.

        `--worktree` changes only the working directory of the host.
        """
        links = [f"{self._procfs_path}/{pid}/cwd" for pid in self._pids[-2:] if self._procfs_path]
        return [os.path.realpath(link) for link in links if os.path.exists(link)]

    def _read_proc_files(self, pid: int) -> tuple[int, str, list[str]]:
        with open(f"{self._procfs_path}/{pid}/stat", "rb") as file:
            stat_fields = file.read().rpartition(b")")[2].decode().split()
        with open(f"{self._procfs_path}/{pid}/cmdline", "rb") as file:
            command_line = os.fsdecode(file.read()).removesuffix("\0").split("\0")
        return int(stat_fields[1]), stat_fields[19], command_line


def _read_ps_output(pid: int) -> tuple[int, str, list[str]]:
    command = ["/bin/ps", "-ww", "-o", "ppid=", "-o", "lstart=", "-o", "args=", "-p", str(pid)]
    # In the C locale, `ps` would escape non-ASCII characters.
    locale = {"LC_CTYPE": "UTF-8" if sys.platform == "darwin" else "C.UTF-8"}
    # If `ps` fails, `output` is empty and the unpacking raises `ValueError`.
    output = run(command, env=locale, stdout=PIPE).stdout
    parent, *start_time, command_line = os.fsdecode(output).removesuffix("\n").split(maxsplit=6)
    return int(parent), "".join(start_time), command_line.split(" ")


def _iter_flag_arguments(flag: str, command_line: list[str]) -> Iterator[list[str]]:
    for index, word in enumerate(command_line):
        name, separator, value = word.partition("=")
        if name == flag:
            words = [value] if separator else []
            for next_word in command_line[index + 1 :]:
                if words and next_word.startswith("-") and next_word != "-":
                    break
                words.append(next_word)
            yield words
