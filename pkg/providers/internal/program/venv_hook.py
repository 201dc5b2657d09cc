"""Lets the profile's virtual environment, and no other Python, import what the session has installed.

It is imported by a .pth file in that environment, or else as sitecustomize, by any Python at all.
"""

import os
import site
import sys

VENV = "@VENV@"
PACKAGES = "@PACKAGES@"

# pip builds a package apart from all that is installed.
is_build = "pip-build-env-" in os.environ.get("PYTHONPATH", "")
if os.path.realpath(sys.prefix) == os.path.realpath(VENV) and not is_build:
    if PACKAGES not in sys.path:  # ahead of the environment's own, so that a newer version wins
        own = [i for i, entry in enumerate(sys.path) if entry.endswith("-packages") and entry.startswith(sys.prefix)]
        sys.path.insert(own[0] if own else len(sys.path), PACKAGES)
    site.addsitedir(PACKAGES)

    # pip replaces only what lies in the environment. In an install, that must be the session's packages
    # and not the shared ones, or an old version would stay beside the new. No option says so.
    prefix = os.environ.pop("SANDYARD_PIP_PREFIX", "")
    if prefix:
        misc = __import__("pip._internal.utils.misc", fromlist=["is_local"])
        misc.is_local = lambda path: path.startswith(os.path.realpath(prefix) + os.sep)  # type: ignore[attr-defined]

if __name__ == "sitecustomize":  # give way to the one that this hides
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError:
        sys.modules[__name__] = this
