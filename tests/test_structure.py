"""The package's shape: no circles of imports, and one meaning for each class name."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter

import grimp

from byoc.files import PACKAGE


def test_no_files_import_each_other_in_a_circle():
    """Imports inside functions and for type checking count too. `CycleError` names the files."""
    graph = grimp.build_graph("byoc", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("byoc.errors") < order.index("byoc.api")


def defined_types(path):
    for statement in ast.parse(path.read_text()).body:
        if isinstance(statement, ast.ClassDef):
            yield statement.name
        elif isinstance(statement, ast.Assign) and isinstance(target := statement.targets[0], ast.Name):
            yield from [target.id] if target.id[0].isupper() and not target.id.isupper() else []


def test_each_type_has_a_name_of_its_own():
    homes = defaultdict(list)
    for path in PACKAGE.rglob("*.py"):
        for name in defined_types(path):
            homes[name].append(path.relative_to(PACKAGE))
    # The manual shows both tensors: that of a graph, and that of a CPU kernel.
    assert {name: paths for name, paths in homes.items() if len(paths) > 1}.keys() == {"Tensor"}
