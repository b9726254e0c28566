"""Run a target's file with modules of its own, each compiled from its source as it is now.

Python keeps one module of each name for the whole process, and trusts a .pyc file that is less than a second
older than its source. So a second target's `helper.py`, or an edited one, would be passed over. Here the
modules beside a target's file go into a package of their own, where its `import` statements find them.
"""

import builtins
import importlib
import sys
from collections.abc import Sequence
from functools import partial
from importlib import machinery
from importlib.abc import MetaPathFinder
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from byoc.files import is_installed

PACKAGE_SUFFIX = "_modules"
"""Added to the name of a target's module, it names the package that holds the target's other modules."""


class _Loader(machinery.SourceFileLoader):
    def __init__(self, name: str, path: str, owner: "OwnModules") -> None:
        super().__init__(name, path)
        self._owner = owner

    def get_code(self, fullname: str | None) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self._owner.builtins
        super().exec_module(module)


class OwnModules(MetaPathFinder):
    """The modules in a target's folder, and in the folders that it adds to `sys.path` as it loads."""

    def __init__(self, file: Path, name: str) -> None:
        self._file, self._name, self._package = file, name, name + PACKAGE_SUFFIX
        self._folders = [] if is_installed(file) else [str(file.parent)]
        self._outer_path: list[str] | None = None
        """`sys.path` as it was before, while the file is running."""
        self._known: dict[str, bool] = {}
        self.builtins = {**vars(builtins), "__import__": self._import}
        # `import_module` does not go through `__import__`, so the target is given its own of that too.
        self._importlib = ModuleType("importlib")
        vars(self._importlib).update(
            import_module=self._import_module, __getattr__=partial(getattr, importlib)
        )

    def run(self) -> ModuleType:
        """The target's module. It replaces the last one of this name, and that one's modules."""
        sys.meta_path[:] = [each for each in sys.meta_path if getattr(each, "_package", "") != self._package]
        sys.meta_path.insert(0, self)
        for name in [name for name in sys.modules if name.partition(".")[0] == self._package]:
            del sys.modules[name]
        package = sys.modules[self._package] = ModuleType(self._package)
        package.__path__ = self._folders
        module = sys.modules[self._name] = ModuleType(self._name)
        module.__file__ = str(self._file)

        self._outer_path, before = list(sys.path), set(sys.modules)
        sys.path.insert(0, str(self._file.parent))
        try:
            _Loader(self._name, str(self._file), self).exec_module(module)
        finally:
            self._adopt_added_folders()
            for name in sys.modules.keys() - before:
                if self._owns(name.partition(".")[0]):
                    del sys.modules[name]  # A library, such as pickle, imported it by its plain name.
            own = (*self._folders, str(self._file.parent))
            added = [each for each in sys.path if each not in self._outer_path and str(each) not in own]
            sys.path[:], self._outer_path = [*added, *self._outer_path], None
        return module

    def share(self) -> None:
        """Let the whole process import these modules by their plain names, where those are free."""
        for name, module in list(sys.modules.items()):
            if name.startswith(f"{self._package}."):
                sys.modules.setdefault(name.partition(".")[2], module)

    def _adopt_added_folders(self) -> None:
        outer = sys.path if self._outer_path is None else self._outer_path
        added = [str(each) for each in sys.path if each not in outer and str(each) not in self._folders]
        # Installed packages import their own parts by name, so they cannot be moved into another package.
        if own := [each for each in added if not each.endswith("-packages") and not is_installed(each)]:
            self._folders[:0] = own
            self._known.clear()

    def _owns(self, name: str) -> bool:
        self._adopt_added_folders()
        if name not in self._known:
            spec = None if name in ("byoc", self._package) else self._find(name, self._folders)
            # A folder with no __init__.py gives way to any real module of its name, as in Python.
            if spec and not spec.loader and (rival := machinery.PathFinder.find_spec(name)):
                spec = None if rival.origin else spec
            self._known[name] = bool(spec) and name not in sys.builtin_module_names
        return self._known[name]

    def _find(self, name: str, folders: Sequence[str]) -> machinery.ModuleSpec | None:
        loaders: list[Any] = [
            (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
            (lambda name, path: _Loader(name, path, self), [".py"]),
        ]
        specs = (machinery.FileFinder(folder, *loaders).find_spec(name) for folder in folders)
        return min(filter(None, specs), key=lambda spec: spec.loader is None, default=None)

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> machinery.ModuleSpec | None:
        top = fullname.partition(".")[0]
        if top == self._package or (self._outer_path is not None and self._owns(top)):
            return self._find(fullname, self._folders if path is None else path)
        return None

    def _import_module(self, name: str, package: str | None = None) -> ModuleType:
        top = name.partition(".")[0]
        return importlib.import_module(
            f"{self._package}.{name}" if top and self._owns(top) else name, package
        )

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        top = name.partition(".")[0]
        if level or not self._owns(top):
            module = builtins.__import__(name, globals, locals, fromlist, level)
            return self._importlib if module is importlib else module
        module = builtins.__import__(f"{self._package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self._package}.{top}"]
