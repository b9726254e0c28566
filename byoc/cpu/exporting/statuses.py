"""The numbers that an exported program returns, and what each means."""

import re
from collections.abc import Iterable


class Statuses:
    def __init__(self) -> None:
        self.messages: list[str] = []
        """Of each status from 1 up."""
        self.names: dict[str, int] = {}
        """Those of the accelerators, which firmware may want to tell apart."""

    def add(self, messages: Iterable[str]) -> int:
        """Number some messages in turn. Returns how many came before them."""
        earlier = len(self.messages)
        self.messages += messages
        return earlier

    def named(self, target: str, name: str, meaning: str) -> int:
        """All of a target's launches share the status of one name."""
        macro = re.sub(r"\W", "_", f"{target}_{name}", flags=re.ASCII).upper()
        if macro not in self.names:
            self.names[macro] = self.add([f"{target}: {meaning}"]) + 1
        return self.names[macro]
