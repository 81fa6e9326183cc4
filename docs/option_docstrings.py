"""Gives the reference the docstrings that `dpipe.keywords.takes` completes when dpipe is imported."""

import griffe


class OptionDocstrings(griffe.Extension):
    def on_function_instance(self, *, func, **_):
        if any(decorator.callable_path == "dpipe.keywords.takes" for decorator in func.decorators):
            func.docstring.value = griffe.dynamic_import(func.path).__doc__
