"""Holds blocks in classes that libraries generate. Every secret has "quokka" in it."""

import collections
import dataclasses
import enum
import gc
import os
import sys
import types
import typing

import records
from subject import block, tell, wait

gc.disable()


def data(n):
    """Returns a word that has the shape of a name, and is no constant."""
    return os.environ.get("UNSET", "akkouq")[::-1] + "abcdefghijklmnop"[n]


class Base:
    pass


def cycle(cls, form):
    garbage = cls()
    garbage.me, garbage.payload = garbage, block(form)


def from_template(name, field):
    scope = {"__name__": __name__, "Base": Base}
    exec(f"class {name}(Base):\n def fill(self, x): self.{field} = x", scope)
    return scope[name]


def closure_from_template(variable):
    scope = {}
    exec(f"def outer({variable}): return lambda: {variable}", scope)
    return scope["outer"]


# namedtuple and setattr intern these very strings.
table, column = data(0), data(1)
Row = globals()[table] = collections.namedtuple(table, [column])
row = Row([block("namedtuple")])
rows = [Row(str(i) * 2000) for i in range(100)]
by_column = {column: block("field as a key")}
typed = typing.NamedTuple(data(2), [(data(3), list)])([block("NamedTuple")])
made = dataclasses.make_dataclass(data(4), [data(5)])(block("dataclass"))
slotted = dataclasses.make_dataclass(data(6), [data(7)], **records.SLOTS)(block("slots"))
member = enum.Enum(sys.intern(data(8)), {data(9): 1})(1)
member.payload = block("Enum")
templated = from_template(data(10), data(11))()
templated.fill(block("template"))
closed = closure_from_template(data(12))(block("closure"))
cycle(types.new_class(sys.intern(data(13)), (Base,)), "new_class")
loaded = records.Loaded([block("named in a module")])

point = records.Point([block("written namedtuple")], 0)
batch = records.Batch(block("written dataclass"))
batch.samples = batch.samples
cycle(records.Empty, "written class")
cycle(dataclasses.make_dataclass("Literal", []), "written name")

tell()
wait()
