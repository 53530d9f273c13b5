"""Parsing of a command's options and operands."""

from collections.abc import Sequence

from skillauditor_pipeline.static.dataflow.values import Value


class CommandArguments:
    """The options and operands of a command. Lists of option names are space-separated."""

    def __init__(self, words: Sequence[Value], value_options: str = "") -> None:
        """Parse `words`. `value_options` lists the options that take a value."""
        self.operands: list[Value] = []
        self.flags: set[str] = set()
        self._options: list[tuple[str, Value]] = []
        names, remaining_words = value_options.split(), iter(words)
        for word in remaining_words:
            text = word.text
            if not text.startswith("-") or text == "-":
                self.operands.append(word)
                continue
            name, attached = self._split_option(text, names)
            if attached:
                self._options.append((name, Value((attached,), word.taints)))
            elif name in names and (value := next(remaining_words, None)):
                self._options.append((name, value))
            self.flags.add(name)

    def _split_option(self, text: str, value_options: list[str]) -> tuple[str, str]:
        if text.startswith("--") or text in value_options:
            name, _, attached = text.partition("=")
            return name, attached
        for index, letter in enumerate(text[1:20], 2):
            if "-" + letter in value_options:
                return "-" + letter, text[index:]
            self.flags.add("-" + letter)
        return text, ""

    def get_option_values(self, names: str) -> list[Value]:
        """Return the values of the options in `names`, in command-line order."""
        option_names = names.split()
        return [value for name, value in self._options if name in option_names]

    def has_option(self, names: str) -> bool:
        """Return True if any option in `names` is present."""
        return not self.flags.isdisjoint(names.split())
