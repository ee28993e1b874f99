"""disguise.py SCRIPT SEED gives a script and its top-level functions and classes random names.

Every line keeps its number. The new names are printed as JSON.
"""

import ast
import json
import random
import re
import sys
from pathlib import Path


def word():
    return "".join(random.choice("bdfgkmnprstz") + random.choice("aeiou") for _ in range(5))


def main():
    script = Path(sys.argv[1])
    random.seed(sys.argv[2])
    source = script.read_bytes()
    tree, lines = ast.parse(source), source.splitlines(keepends=True)

    # A parameter can be passed by its name, so what shares that name must keep it.
    kept = {"main"} | {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    names, places = {}, []
    for node in tree.body:
        defines = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
        if defines and node.name not in kept:
            names[node.name] = word().title() if isinstance(node, ast.ClassDef) else word()
            keyword = re.match(rb"(async +)?\w+ +", lines[node.lineno - 1])
            places.append((node.lineno, keyword.end(), node.name))
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id in names:
            places.append((node.lineno, node.col_offset, node.id))

    for number, column, old in sorted(places, reverse=True):
        line = lines[number - 1]
        lines[number - 1] = line[:column] + names[old].encode() + line[column + len(old.encode()) :]
    renamed = script.rename(script.with_stem(word()))
    renamed.write_bytes(b"".join(lines))
    print(json.dumps({"file": renamed.name, "names": names}))


main()
