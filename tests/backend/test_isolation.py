"""Only `cskeras/backend/` may depend on which backend runs."""

import re

from support import ROOT

BACKEND_QUERY = re.compile(
    r"\b(backend|config)\.backend\(|\bBACKEND\.name\s*(==|!=|in\b|not\b)|(==|!=) BACKEND\.name"
    r"|(environ|getenv)\W+(get\W+)?KERAS_BACKEND"
)


def test_only_the_backend_package_queries_the_backend():
    package = ROOT / "cskeras"
    paths = [
        path for path in package.rglob("*.py") if BACKEND_QUERY.search(path.read_text("utf-8"))
    ]
    assert {path.parent for path in paths} == {package / "backend"}
