"""The rules of docs/contributing/architecture.md, checked on the package's syntax trees."""

import ast
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "dagefast"
TOP_DOWN = [
    *("__main__", "train", "cli", "web", "jobs", "report", "loading", "environment", "cluster"),
    *("auto", "dage", "pglearn", "base", "classifier", "model_selection", "datasets", "io"),
    *("model", "diagnostics", "graph", "encode", "core"),
    *("ops", "matrix", "store", "utils", "exceptions", "version"),
]
ESTIMATORS = {"AutoLabeler", "DAGE", "PGLearn"}
ABOVE_THE_ESTIMATORS = TOP_DOWN[: TOP_DOWN.index("auto")]


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


def imported_names(tree, package):
    """Yield the full dotted name of everything that the tree imports from dagefast."""
    for node in ast.walk(tree):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{module}.{alias.name}" for alias in node.names]
        yield from (name.split(".")[1:] for name in names if name.startswith("dagefast."))


def defined_attributes(tree):
    """Yield the names of the tree's functions, fields, and attributes of self."""
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            yield node.name
        elif isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store):
            owner = getattr(node, "value", None)
            if owner is None or ast.unparse(owner) == "self":
                yield node.id if owner is None else node.attr


def violations(sources):
    """Check modules, which are given by their paths within the package."""
    trees = {path: ast.parse(source) for path, source in sources.items()}
    layer_of = {path: Path(path).parts[0].removesuffix(".py") for path in trees}
    owners = {}
    for path, tree in trees.items():
        for name in defined_attributes(tree):
            owners.setdefault(name, set()).add(layer_of[path])

    for path, tree in trees.items():
        layer = layer_of[path]
        for parts in imported_names(tree, ".".join(("dagefast", *Path(path).parent.parts))):
            if parts[0] not in TOP_DOWN[TOP_DOWN.index(layer) :]:
                yield f"{path} imports upwards: {'.'.join(parts)}"
            if parts[0] != layer and any(map(is_private, parts)):
                yield f"{path} imports a private name: {'.'.join(parts)}"
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute) and is_private(node.attr):
                # A subclass may use its base class's, and libraries have names such as _replace.
                is_inherited = ast.unparse(node.value) in ("self", "cls", "super()") or (
                    node.attr == "_STORED"
                )
                if not is_inherited and layer not in owners.get(node.attr, {layer}):
                    yield f"{path} uses a private attribute: {ast.unparse(node)}"
            if layer in ABOVE_THE_ESTIMATORS and ESTIMATORS & set(classes_tested(node)):
                yield f"{path} asks for an estimator's class: line {node.lineno}"


def classes_tested(node):
    is_call = isinstance(node, ast.Call) and ast.unparse(node.func) in ("isinstance", "issubclass")
    if is_call or isinstance(node, ast.Compare | ast.MatchClass):
        for part in ast.walk(node):
            yield from (getattr(part, field, None) for field in ("id", "attr", "value"))


def import_circle(sources):
    """Return modules that import each other, if only within a function or for their types."""
    module_of = {path: path.removesuffix(".py").removesuffix("/__init__") for path in sources}
    modules, imports = set(module_of.values()), {}
    for path, source in sources.items():
        package = ".".join(("dagefast", *Path(path).parent.parts))
        names = map("/".join, imported_names(ast.parse(source), package))
        imports[module_of[path]] = {n if n in modules else n.rpartition("/")[0] for n in names}
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        return error.args[1]
    return []


def test_every_module_is_in_a_layer():
    paths = [*PACKAGE.glob("*.py"), *(path.parent for path in PACKAGE.glob("*/__init__.py"))]
    assert {path.stem for path in paths} == {"__init__", *TOP_DOWN}


def test_the_architecture_page_lists_the_layers_in_this_order():
    page = (PACKAGE.parent / "docs/contributing/architecture.md").read_text()
    listing = page.split("```")[1].partition("csrc/")[0].splitlines()[2:]
    names = [name for line in listing for name in line.strip().split("  ")[0].split(", ")]
    assert [name.removesuffix(".py").removesuffix("/") for name in names] == TOP_DOWN


def test_the_package_keeps_the_rules():
    paths = [path for path in PACKAGE.rglob("*.py") if path != PACKAGE / "__init__.py"]
    sources = {str(path.relative_to(PACKAGE)): path.read_text() for path in paths}
    assert list(violations(sources)) == []
    assert import_circle(sources) == []


def test_a_planted_circle_is_found():
    sources = {
        "io/__init__.py": "from dagefast.io.a import read",
        "io/a.py": "from . import b",
        "io/b.py": "def f():\n    from dagefast.io import read",
    }
    assert set(import_circle(sources)) == {"io", "io/a", "io/b"}


@pytest.mark.parametrize(
    ("path", "source", "message"),
    [
        ("graph/a.py", "from dagefast import auto", "upwards"),
        ("graph/a.py", "from dagefast import AutoLabeler", "upwards"),
        ("graph/a.py", "def f():\n    import dagefast.dage.losses", "upwards"),
        ("graph/a.py", "from ..pglearn import fit", "upwards"),
        ("auto/a.py", "from dagefast.graph.knn_graph import _helper", "private name"),
        ("auto/a.py", "from ..ops._rows import Rows", "private name"),
        ("cli/a.py", "model._seed()", "private attribute"),
        ("cli/a.py", "model._state = 1", "private attribute"),
        ("report/a.py", "isinstance(model, DAGE | PGLearn)", "estimator's class"),
        ("jobs/a.py", "type(model).__name__ == 'DAGE'", "estimator's class"),
    ],
)
def test_a_planted_violation_is_found(path, source, message):
    base = "class Base:\n    def _seed(self):\n        self._state = 0"
    (found,) = violations({"base.py": base, path: source})
    assert message in found
