"""Which files a design's names can lead to. Cached results are stale when any of those files changes."""

# Any string of a design is tried as a path, and os.path says False where pathlib would raise.
# ruff: noqa: PTH112, PTH113, PTH118, PTH120, PTH208

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from byoc import cache
from byoc.rtl.building.sources import read_source, scan, without_list_comments

_LETTERS = re.compile(r"[^\W\d_]+")
VERILOG_SUFFIXES = (".v", ".sv", ".vh", ".svh", ".h", ".inc")


class SearchPath:
    """The folders where Verilator looks for a name, and the extensions that it tries in each."""

    def __init__(self, root: Path, folders: Iterable[Path], flags: Sequence[str]) -> None:
        self._root, self._folders = root, list(folders)
        self._extensions = ["", ".v", ".sv"]
        self.flag_words: list[str] = []
        """The flags and what their `-f` files hold, with environment variables filled in."""
        self.flag_files: list[Path] = []
        self._add_flags(flags, root)

    def _add_flags(self, flags: Iterable[str], beside: Path) -> None:
        """Verilator has hundreds of options, so any word that names a file or a folder is taken to be one."""
        previous = ""
        for flag in flags:
            word = os.path.expandvars(re.sub(r"\$\((\w+)\)", r"${\1}", flag))
            self.flag_words.append(word)
            if word.startswith("+libext+"):
                self._extensions += word.split("+")[2:]
            names = word.split("+")[2:] if word.startswith("+incdir+") else [word.removeprefix("-I")]
            for path in (base / name for name in names if name for base in (self._root, beside)):
                if os.path.isdir(path):
                    self._folders.append(path)
                elif os.path.isfile(path) and (file := path.resolve()) not in self.flag_files:
                    self.flag_files.append(file)
                    if previous.lstrip("-") in ("f", "F"):
                        self._add_flags(_option_words(file), path.parent)
            previous = word

    def find(self, names: Iterable[str], beside: Iterable[Path] = ()) -> list[Path]:
        """Every file that one of the names could mean, hidden by another or not.

        The folders of the files in `beside` are searched too.
        """
        wanted: dict[str, set[str]] = defaultdict(set)
        for name in names:
            subfolder, last = os.path.split(name)
            wanted[subfolder].update(last + extension for extension in self._extensions)
        folders = self._with_folders_of(beside)
        paths = {
            place / last
            for subfolder, lasts in wanted.items()
            for place in {folder / subfolder for folder in folders}
            for last in lasts & _entries(place)
        }
        return sorted(filter(os.path.isfile, paths))

    def names_of(self, read: Collection[Path]) -> list[str]:
        """All the names by which Verilator may have come to the files that it read."""
        tails = {os.path.join(*file.parts[start:]) for file in read for start in range(len(file.parts))}
        stems = {tail.removesuffix(extension) for tail in tails for extension in self._extensions}
        # The path that Verilator reports may have lost a link or a "..", which the include still spells.
        real = {file.resolve() for file in read}
        strings = {string for file in read for string in scan(file).strings}
        lasts = {each.name for each in self.find(strings, read) if each.resolve() in real}
        return sorted(stems | {each for each in strings if Path(each).name in lasts})

    def reachable(self, sources: Sequence[Path], texts: Iterable[str]) -> list[Path]:
        """The sources, and all that they and the texts of parameters and defines can lead a tool to read."""
        files = dict.fromkeys([*sources, *self.flag_files])
        texts = [*texts, *self.flag_words]
        strings = {string for text in texts for string in re.findall(r'"([^"]+)"', text)}
        words = {word for text in texts for word in re.findall(r"\w+", text)}
        while True:
            scans = [scan(file) for file in files]
            strings.update(*(each.strings for each in scans))
            words.update(*(each.words for each in scans))
            found = self.find(strings, files)
            builds_names = any(each.builds_names for each in scans)
            found += self._modules(None if builds_names else words, files)
            spelled = []
            if any(each.computes_file_name for each in scans):
                spelled = self._spelled(strings, words if builds_names else (), files)
                found += [file for file in spelled if file.suffix in VERILOG_SUFFIXES]
            # Links and ".." give one file many paths, so the search ends when no path leads to a new file.
            known = set(map(os.path.realpath, files))
            files.update(dict.fromkeys(found))
            if known.issuperset(map(os.path.realpath, found)):
                return list(dict.fromkeys([*files, *spelled]))

    def digest(self, files: Iterable[Path]) -> str:
        """A hash of the search and of the files' names and contents. Moving the root does not change it."""
        folders = (os.path.relpath(folder, self._root) for folder in self._folders)
        named = (part for file in files for part in (os.path.relpath(file, self._root), read_source(file)))
        return cache.digest(*self.flag_words, *folders, *named)

    def _with_folders_of(self, files: Iterable[Path]) -> list[Path]:
        return list(dict.fromkeys([*self._folders, *(file.parent for file in files)]))

    def _modules(self, names: Collection[str] | None, beside: Iterable[Path]) -> list[Path]:
        """Files that may hold modules of these names, or of any name."""
        return [
            folder / entry
            for folder in self._with_folders_of(beside)
            for entry in sorted(_entries(folder))
            for extension in filter(None, self._extensions)
            if entry.endswith(extension) and (names is None or entry.removesuffix(extension) in names)
            if (folder / entry).is_file()
        ]

    def _spelled(self, strings: Collection[str], words: Iterable[str], beside: Iterable[Path]) -> list[Path]:
        """Files whose paths can be put together from pieces of the strings, the words and numbers."""
        unformatted = " ".join(re.sub(r"%[-\d.]*[a-zA-Z]", " ", string) for string in strings)
        hex_digits = "abcdef"
        pieces = {*_LETTERS.findall(" ".join([unformatted, *words])), *hex_digits}
        # A string may also lead to a folder outside the search path: "/data" or "../roms/%0d.hex".
        starts = {"", *strings, *(os.path.dirname(string.partition("%")[0]) for string in strings)}
        folders = (folder / start for folder in self._with_folders_of(beside) for start in starts)
        waiting = sorted({each.resolve() for each in folders if os.path.isdir(each)})
        seen, files = {Path("/")}, []  # "/rom.hex" is the end of a path, not its start.
        for path in waiting:  # grows as it goes
            if os.path.isfile(path):
                files.append(path)
            elif (folder := Path(os.path.realpath(path))) not in seen:
                seen.add(folder)
                waiting += [path / entry for entry in sorted(_entries(path)) if _can_spell(entry, pieces)]
        return [file for file in files if os.access(file, os.R_OK)]


def _entries(folder: Path) -> set[str]:
    try:
        return set(os.listdir(folder))
    except (OSError, ValueError):
        return set()


def _can_spell(name: str, pieces: Collection[str]) -> bool:
    """Whether each run of letters in a name is some of the pieces, end to end."""
    for run in _LETTERS.findall(name):
        ends = [0]
        for end in range(1, len(run) + 1):
            if any(run[start:end] in pieces for start in ends):
                ends.append(end)
        if ends[-1] != len(run):
            return False
    return True


def _option_words(file: Path) -> Iterator[str]:
    """The words of a `-f` file, outside its comments."""
    text = without_list_comments(os.fsdecode(read_source(file)))
    for word in re.findall(r'(?:"[^"]*"|\\.|\S)+', text):
        yield re.sub(r'\\(.)|"', r"\1", word)
