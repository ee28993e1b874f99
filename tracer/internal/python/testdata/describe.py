"""Compiles modules of the standard library, describes their code objects on one
line of JSON, and keeps them in memory, and its stack still, until its input ends."""

import ast
import ctypes
import dis
import importlib.util
import inspect
import json
import opcode
import os
import sys
import threading
import types

MODULES = """
asyncio.base_events asyncio.streams asyncio.tasks contextlib csv difflib functools heapq
json.decoder multiprocessing.pool shutil
""".split()
MODULES.append("re._parser" if sys.version_info >= (3, 11) else "sre_parse")  # noqa: UP036

# What those lack: names of each width of character, and jumps of over 255 instructions.
EXTRA = "def größe(): pass\ndef 训练(): pass\ndef 𠮷(): pass\n"
EXTRA += "def long(xs):\n for x in xs:\n" + "  abs(x)\n\n\n\n" * 300
EXTRA += "def gap():\n f()" + "\n" * 400 + " f()\n"
EXTRA += "def unpack():\n f()\n (\n  a,\n  b,\n ) = f(\n  g(),\n )\n return lambda: b\n"
EXTRA += "def many():\n" + "".join(f" v{n} = f()\n" for n in range(300))
with open(os.path.join(os.path.dirname(__file__), "flows.py")) as flows:
    FLOWS = flows.read()

RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
JUMPS = {*dis.hasjrel, *dis.hasjabs} - {dis.opmap["END_ASYNC_FOR"]}
CALLS = "CALL CALL_KW CALL_METHOD CALL_FUNCTION CALL_FUNCTION_KW CALL_FUNCTION_EX".split()
LONE_POP = bytes([dis.opmap["POP_TOP"], 0])
NO_WAY_ON = set(
    """
JUMP_ABSOLUTE JUMP_BACKWARD JUMP_BACKWARD_NO_INTERRUPT JUMP_FORWARD
RAISE_VARARGS RERAISE RETURN_CONST RETURN_VALUE
""".split()
)
WRAPPER = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_NESTED
COMPREHENSIONS = ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp


def walk(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from walk(constant)


def flow(code):
    """Lists the ways from one instruction to another, and the awaits."""
    instructions = list(dis.get_instructions(code))
    starts = [i.offset // 2 for i in instructions] + [len(code.co_code) // 2]
    steps, jumps, awaits = [], [], []
    for n, instruction in enumerate(instructions):
        name, start, end = instruction.opname, starts[n], starts[n + 1]
        if name not in NO_WAY_ON and end < starts[-1]:
            steps += start, end
        if name == "SEND":
            awaits.append(
                {
                    "Start": start,
                    "End": next(
                        starts[m + 1]
                        for m in range(n, n + 5)
                        if "BACKWARD" in instructions[m].opname
                    ),
                }
            )
        elif name == "YIELD_FROM":
            awaits.append({"Start": start - 1, "End": end})
        if instruction.opcode in JUMPS:
            jumps.append({"From": start, "To": instruction.argval // 2})
    for entry in getattr(dis.Bytecode(code), "exception_entries", ()):
        # This cannot raise, and 3.11 guards one with an earlier handler.
        if code.co_code[entry.start : entry.end] != LONE_POP:
            steps += entry.end // 2 - 1, entry.target // 2
    # 3.9 calls __exit__ with three copies of None, on the last line of the block.
    pairs = zip(instructions, instructions[1:])  # noqa: B905
    calls = [i.offset // 2 for last, i in pairs if i.opname in CALLS and last.opname != "DUP_TOP"]
    return {"Length": starts[-1], "Steps": steps, "Jumps": jumps, "Awaits": awaits, "Calls": calls}


def qualified(code):
    return getattr(code, "co_qualname", code.co_name)


def lines(code):
    if hasattr(code, "co_lines"):
        return code.co_lines()
    starts = [*dis.findlinestarts(code), (len(code.co_code), None)]
    return [(start, starts[i + 1][0], line) for i, (start, line) in enumerate(starts[:-1])]


def describe(code):
    return {
        "Address": id(code),
        "File": code.co_filename,
        "Name": qualified(code),
        "Resumable": code.co_flags & RESUMABLE != 0,
        "Wrapper": code.co_flags & WRAPPER == WRAPPER,
        "Lines": [{"Start": s // 2, "End": e // 2, "Line": n} for s, e, n in lines(code) if n],
        **flow(code),
    }


def statements(node, copied=False):
    """Yields the loops under a node of the syntax tree."""
    if isinstance(node, (ast.For, ast.AsyncFor, ast.While)):
        head = node.test if isinstance(node, ast.While) else node.iter
        certain = falls_through(node.body)
        if sys.version_info < (3, 10) and isinstance(head, ast.Constant):
            # The statement has no instruction, and so no line. Its body's first stands in.
            head = node.body[0]
        # If that is a while loop too, the two start at one instruction, and so are one.
        if not isinstance(head, ast.While):
            last = head.end_lineno
            yield {"First": node.lineno, "Head": last, "Many": copied, "Certain": certain}
    elif isinstance(node, COMPREHENSIONS):
        yield {"First": node.lineno, "Head": node.end_lineno, "Many": True}
    for child in ast.iter_child_nodes(node):
        final = child in getattr(node, "finalbody", ())
        yield from statements(child, copied or final)


def assignings(node, variables=()):
    """Yields the heads of the statements under a node, with the variables that they set."""
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)) and variables:
        first = min(n.lineno for n in [node, *node.decorator_list])
        yield {"First": first, "Last": node.body[0].lineno, "Variables": [node.name]}
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
        shared = {name for n in ast.walk(node) if isinstance(n, ast.Global) for name in n.names}
        variables = stored(node) - shared - {"_"} | {node.name}
    elif isinstance(node, ast.ClassDef):
        variables = ()
    elif isinstance(node, ast.stmt):
        inner = ast.stmt, ast.ExceptHandler
        head = [n for n in ast.iter_child_nodes(node) if not isinstance(n, inner)]
        ends = [getattr(n, "end_lineno", 0) for part in head for n in ast.walk(part)]
        names = {name for part in head for name in stored(part)}
        plain = isinstance(node, ast.Assign) and isinstance(node.value, ast.Call)
        plain = plain and not stored(node.value)
        yield {
            "First": node.lineno,
            "Last": max([node.lineno, *ends]),
            "Variables": sorted(names & {*variables} if plain else names),
            "Plain": plain,
        }
    for child in ast.iter_child_nodes(node):
        yield from assignings(child, variables)


def stored(node):
    names = (n for n in ast.walk(node) if isinstance(n, ast.Name))
    return {n.id for n in names if isinstance(n.ctx, ast.Store)}


def falls_through(body):
    """Tells whether a block can reach its end."""
    last = body[-1] if body else None
    if isinstance(last, (ast.Break, ast.Return, ast.Raise)):
        return False
    if isinstance(last, ast.If):
        return falls_through(last.body) or falls_through(last.orelse)
    if isinstance(last, ast.Try):
        blocks = [last.body + last.orelse, *(handler.body for handler in last.handlers)]
        return any(map(falls_through, blocks))
    if isinstance(last, ast.While) and isinstance(last.test, ast.Constant):
        return any(isinstance(node, ast.Break) for node in ast.walk(last))
    return not isinstance(last, ast.With) or falls_through(last.body)


def caches():
    """Maps each opcode, specialized or not, to its number of cache entries."""
    entries = getattr(opcode, "_inline_cache_entries", None)
    if entries is None:
        return dict.fromkeys(dis.opmap.values(), 0)
    by_name = hasattr(entries, "get")
    return {
        number: entries.get(base, 0) if by_name else entries[dis.opmap[base]]
        for name, number in dis._all_opmap.items()
        if number < 256 and not name.startswith("INSTRUMENTED")
        for base in [dis.deoptmap.get(name, name)]
    }


sources = {"extra/données.py": EXTRA, "flows.py": FLOWS}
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


def freed():
    """Yields where code objects were and how they began, and so frees them."""
    for code in walk(compile(sources[importlib.util.find_spec("shutil").origin], "gone", "exec")):
        yield {"Address": id(code), "Header": list(ctypes.string_at(id(code), 144))}


description = {
    "Version": ".".join(map(str, sys.version_info[:3])),
    "Thread": threading.get_ident(),
    "Others": [id(describe), id(MODULES), id(sys)],
    "Freed": list(freed()),
    "Caches": caches(),
    "Codes": [describe(code) for code in codes],
    "Assignings": {file: list(assignings(tree)) for file, tree in trees.items()},
    "Statements": {file: list(statements(tree)) for file, tree in trees.items()},
}


def wait():
    """Prints the description, with the stack that it then waits under."""
    frame, stack = sys._getframe(1), []
    while frame:
        stack.append({"Name": qualified(frame.f_code), "Line": frame.f_lineno})
        frame = frame.f_back
    print(json.dumps({**description, "Stack": stack}), flush=True)
    sys.stdin.read()


class Often:
    def __init__(self, last):
        if last:
            wait()


async def inner():
    for n in range(100):
        Often(n == 99)


async def outer():
    await inner()


for _ in outer().__await__():
    pass
