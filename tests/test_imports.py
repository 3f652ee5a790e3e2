from importlib import import_module
from pkgutil import walk_packages

import lpbounds


def test_every_lazy_import_resolves():
    """A misspelt lazy import would otherwise fail only where a user first reached it."""
    names = [found.name for found in walk_packages(lpbounds.__path__, "lpbounds.")]
    modules = [lpbounds, *(import_module(name) for name in names if "__main__" not in name)]
    values = [getattr(module, name) for module in modules for name in dir(module)]
    assert lpbounds.derive in filter(callable, values)
    assert set(lpbounds.__all__) <= set(dir(lpbounds))
