"""The CPU's code for each primitive: importing this registers every module in the folder.

docs/cpu-kernels.md shows how to add one.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
