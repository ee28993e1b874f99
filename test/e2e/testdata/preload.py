"""Becomes another job, with some libraries in place of the usual ones.

usage: preload.py LIBRARIES SEARCH_PATH SCRIPT [ARGUMENT...]
"""

import os
import sys

libraries, search_path, script, *args = sys.argv[1:]
os.environ.update(LD_PRELOAD=libraries, LD_LIBRARY_PATH=search_path)
script = os.path.join(os.path.dirname(__file__), script)
os.execv(sys.executable, [sys.executable, "-B", script, *args])
