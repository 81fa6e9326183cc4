"""The rules of the source's layout that import-linter does not hold."""

import ast
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SOURCES = [path for folder in ("dpipe", "flows", "storage") for path in (ROOT / folder).rglob("*.py")]


def test_no_folder_holds_over_twenty_modules():
    sizes = Counter(path.parent for path in SOURCES if path.name != "__init__.py")
    assert not {folder: size for folder, size in sizes.items() if size > 20}


def test_no_class_name_is_used_twice():
    modules = [ast.parse(path.read_text()) for path in SOURCES]
    names = Counter(node.name for module in modules for node in module.body if isinstance(node, ast.ClassDef))
    assert not [name for name, count in names.items() if count > 1]
