"""Compiles modules of the standard library, describes their code objects on one
line of JSON, and keeps them in memory until its input ends."""

import ast
import dis
import importlib.util
import inspect
import json
import opcode
import sys
import types

MODULES = """
argparse asyncio.base_events asyncio.streams asyncio.tasks configparser contextlib csv dataclasses
difflib functools heapq http.client json.decoder logging.handlers multiprocessing.pool pickle
random re._parser shutil statistics subprocess tarfile threading tokenize
""".split()

# What those lack: names of each width of character, and jumps of over 255 instructions.
EXTRA = "def größe(): pass\ndef 训练(): pass\ndef 𠮷(): pass\n"
EXTRA += "def long(xs):\n for x in xs:\n" + "  abs(x)\n\n\n\n" * 300

WRAPPER = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_NESTED
COMPREHENSIONS = ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp


def walk(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from walk(constant)


def back_jumps(code):
    """Yields the jumps of the main line of code that close a loop, not an await."""
    for instruction in dis.get_instructions(code):
        name = instruction.opname
        if name in ("PUSH_EXC_INFO", "CLEANUP_THROW") and sys.version_info >= (3, 12):
            return
        if "BACKWARD" in name and name != "JUMP_BACKWARD_NO_INTERRUPT":
            yield {"From": instruction.offset // 2, "To": instruction.argval // 2}


def describe(code):
    return {
        "Address": id(code),
        "File": code.co_filename,
        "Name": code.co_qualname,
        "Wrapper": code.co_flags & WRAPPER == WRAPPER,
        "Lines": [{"Start": s // 2, "End": e // 2, "Line": n} for s, e, n in code.co_lines() if n],
        "Jumps": list(back_jumps(code)),
    }


def statements(node, copied=False, handler=False):
    """Yields the loops under a node of the syntax tree."""
    if isinstance(node, ast.For | ast.AsyncFor | ast.While):
        head = node.test if isinstance(node, ast.While) else node.iter
        certain = not handler and falls_through(node.body)
        yield {"First": node.lineno, "Head": head.end_lineno, "Many": copied, "Certain": certain}
    elif isinstance(node, COMPREHENSIONS):
        yield {"First": node.lineno, "Head": node.end_lineno, "Many": True}
    for child in ast.iter_child_nodes(node):
        final = child in getattr(node, "finalbody", ())
        handles = isinstance(child, ast.ExceptHandler)
        yield from statements(child, copied or final, handler or handles)
        # Only an exception can lead past such a block.
        handler = handler or isinstance(child, ast.Try) and not falls_through([child])


def falls_through(body):
    """Tells whether a block can reach its end without an exception."""
    match body[-1] if body else None:
        case ast.Break() | ast.Return() | ast.Raise():
            return False
        case ast.If() as last:
            return falls_through(last.body) or falls_through(last.orelse)
        case ast.Try() as last:
            return falls_through(last.body + last.orelse)
        case ast.While(test=ast.Constant()) as last:
            return any(isinstance(node, ast.Break) for node in ast.walk(last))
        case ast.With() as last:
            return falls_through(last.body)
    return True


def caches():
    """Maps each opcode, specialized or not, to its number of cache entries."""
    entries = opcode._inline_cache_entries
    return {
        number: entries.get(base, 0) if isinstance(entries, dict) else entries[dis.opmap[base]]
        for name, number in dis._all_opmap.items()
        if number < 256 and not name.startswith("INSTRUMENTED")
        for base in [dis.deoptmap.get(name, name)]
    }


sources = {"extra/données.py": EXTRA}
for module in MODULES:
    spec = importlib.util.find_spec(module)
    sources[spec.origin] = spec.loader.get_source(module)
trees = {file: ast.parse(source) for file, source in sources.items()}
codes = [code for file, tree in trees.items() for code in walk(compile(tree, file, "exec"))]

# The interpreter rewrites the opcodes of code that has run often.
extra = {}
exec(codes[0], extra)
for _ in range(20):
    extra["long"](range(20))

description = {
    "Version": ".".join(map(str, sys.version_info[:3])),
    "Caches": caches(),
    "Codes": [describe(code) for code in codes],
    "Statements": {file: list(statements(tree)) for file, tree in trees.items()},
}
print(json.dumps(description), flush=True)
sys.stdin.read()
