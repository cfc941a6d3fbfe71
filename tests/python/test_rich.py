"""Rich values between the Python package and a Python kernel, and tools' parameters by their hints."""

from __future__ import annotations

import asyncio
import collections
import dataclasses
import datetime as dt
import enum
import json
import math
import os
import random
import subprocess
import sys
from decimal import Decimal
from pathlib import Path
from typing import Literal, Optional
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pydantic
import pytest
from PIL import Image

import evalcell
from evalcell._values import MARK, Exchange

PARIS = ZoneInfo("Europe/Paris")
SCALARS = [
    *(None, True, 0, -(2**63), 2**200, 1.5, "é😀", "", MARK, b"", b"\0\xff", math.inf, -math.inf, 1 + 2j),
    *(Decimal("1.10"), Decimal("-Infinity"), dt.date(1, 1, 1), dt.time(1, 2, 3, 4), dt.timedelta(-1, 2, 3)),
    *(dt.datetime(2020, 1, 2, 3), dt.datetime(2020, 10, 25, 2, 30, fold=1, tzinfo=PARIS)),
    dt.datetime(2020, 1, 1, tzinfo=dt.timezone(dt.timedelta(hours=-3))),
]
TIMES = pd.date_range("2020-03-28", periods=3, tz=PARIS)
COLUMNS = [
    [1, 2, 3],
    [1.5, math.nan, math.inf],
    [True, False, True],
    ["a", None, "é"],
    pd.array(["a", "b", "c"], dtype=object),
    [(1, 2), {"a": [dt.date(2020, 1, 1)]}, Decimal(1)],
    pd.array([1, None, 2**60], dtype="Int64"),
    pd.array([True, None, False], dtype="boolean"),
    pd.array(["a", None, ""], dtype="string"),
    pd.array([1, None, 3], dtype="int32[pyarrow]"),
    pd.Categorical(["b", None, "a"], ["b", "a", "z"], True),
    pd.cut([1, 5, 9], 2),
    TIMES.array,
    TIMES.tz_convert("UTC").array,
    pd.to_datetime(["2020-01-01", None, "2021-01-01"]).array,
    pd.to_timedelta([1, None, 3], "s").array,
    pd.period_range("2020-01", periods=3, freq="M").array,
]
INDEXES = [
    pd.RangeIndex(2, 8, 2, name="n"),
    pd.Index(["a", "a", "b"]),
    TIMES,
    pd.MultiIndex.from_tuples([("a", 1), ("a", None), ("b", 1)], names=["x", None]),
    pd.CategoricalIndex(list("aba")),
    pd.interval_range(0, 3),
    pd.period_range("2020", periods=3, freq="Q"),
]


def array(rng):
    kind = rng.choice(["u1", "<i8", ">i4", "f2", "f8", "c16", "?", "U3", "S2", "M8[s]", "m8[ns]", "O", "i4,f8"])
    made = np.arange(24).astype(kind).reshape(2, 3, 4)
    return rng.choice([made, made.T, made[:, ::2], made[:0], made[0, 0]])


def frame(rng):
    columns = [rng.choice(COLUMNS) for _ in range(rng.randrange(4))]
    made = pd.DataFrame(
        {place: pd.Series(each, dtype=getattr(each, "dtype", None)) for place, each in enumerate(columns)}, range(3)
    )
    made.index = rng.choice(INDEXES)
    made.columns = rng.choice([*INDEXES, pd.Index([0, "a", (1, 2)], tupleize_cols=False)])[: len(columns)]
    return rng.choice([made, made.iloc[:0], made.iloc[::-1], made.iloc[:, 0] if columns else made.index])


def image(rng):
    made = Image.frombytes("RGB", (5, 3), rng.randbytes(45))
    return made.convert(rng.choice(["1", "L", "P", "RGB", "RGBA", "CMYK", "F", "I"]))


def value(rng, depth=0):
    def key():
        return rng.choice([*SCALARS, (1, ("a",)), frozenset({1})])

    def some(make):
        return [make() for _ in range(rng.randrange(4))]

    makers = [
        lambda: rng.choice([*SCALARS, math.nan, bytearray(b"a"), np.datetime64("2020"), [MARK, "bytes", "YQ=="]]),
        lambda: rng.choice([pd.NA, pd.NaT, TIMES[1], pd.Timedelta(1), pd.Period("2020"), pd.Interval(0, 1)]),
        lambda: set(some(key)),
        lambda: array(rng),
        lambda: frame(rng),
        lambda: image(rng),
        lambda: some(lambda: value(rng, depth + 1)),
        lambda: dict(some(lambda: (key(), value(rng, depth + 1)))),
    ]
    return rng.choice(makers[: 8 if depth < 2 else 6])()


def assert_same(got, sent):
    assert type(got) is type(sent), (got, sent)
    if isinstance(sent, pd.DataFrame):
        pd.testing.assert_frame_equal(got, sent, check_exact=True)
    elif isinstance(sent, pd.Series):
        pd.testing.assert_series_equal(got, sent, check_exact=True)
    elif isinstance(sent, pd.Index):
        pd.testing.assert_index_equal(got, sent, exact=True)
    elif isinstance(sent, np.ndarray):
        np.testing.assert_array_equal(got, sent, strict=True)
        assert got.flags.writeable
    elif isinstance(sent, Image.Image):
        assert (got.mode, got.size, got.tobytes(), got.getpalette()) == (
            sent.mode,
            sent.size,
            sent.tobytes(),
            sent.getpalette(),
        )
    elif isinstance(sent, (list, dict)):
        assert len(got) == len(sent)
        for pair in zip(got, sent) if isinstance(sent, list) else zip([*got, *got.values()], [*sent, *sent.values()]):
            assert_same(*pair)
    else:
        assert got == sent if isinstance(sent, (set, frozenset)) else repr(got) == repr(sent)


def ok(outcome):
    assert outcome.status == "ok", outcome.error
    return outcome


@pytest.mark.parametrize("way", ["files", "sandbox", "inline"])
def test_random_values_cross_both_ways_unchanged(way):
    seen = []

    def relay(thing):
        seen.append(thing)
        return thing

    with evalcell.Session(tools=[relay], finishers=["done"], sandbox={} if way == "sandbox" else None) as session:
        if way == "inline":
            session._inner._exchanges["python"] = Exchange(True, None)
        for seed in range(150):
            sent = value(random.Random(f"{way}{seed}"))
            session.set("x", sent)
            finish = ok(session.eval("y = tools.relay(thing=x); done(y, also=inputs)", inputs=sent)).finish
            for got in (session.get("y"), seen.pop(), finish.args[0], finish.kwargs["also"]):
                assert_same(got, sent)
        assert session._inner._exchanges["python"].folder or way == "inline"


def test_plain_data_and_other_kernels_are_as_they_were():
    def today():
        return {"on": dt.date(2020, 1, 2), "at": Point(1, 2), "color": Color.RED}

    with evalcell.Session(tools=[today]) as session:
        session.set("x", (1, {"a": Path("b")}))
        assert session.get("x") == (1, {"a": Path("b")})
        session.set("x", (1, {"a": Path("b")}), "js")
        assert ok(session.eval("x", "js")).value.json == [1, {"a": "b"}]
        assert not ok(session.eval("s = {1}; s")).value.has_json
        point = {"x": 1, "y": 2}
        assert ok(session.eval("await tools.today()", "js")).value.json == {
            "on": "2020-01-02",
            "at": point,
            "color": "red",
        }
        assert session.call("today") == {"on": dt.date(2020, 1, 2), "at": point, "color": "red"}
        for refused in (lambda: session.set("s", {1}, "js"), lambda: session.copy("s", "python", "js")):
            with pytest.raises(evalcell.NotTransferableError):
                refused()


def test_what_cannot_cross_is_named_by_its_path():
    with evalcell.Session(finishers=["done"]) as session:
        with pytest.raises(evalcell.NotTransferableError, match=r"value\['a'\]\[1\] is of type module"):
            session.set("x", {"a": [b"", sys]})
        ok(session.eval("import os; x = {'a': [b'', os]}; wide = [b'']\nfor _ in range(60): wide = [wide, wide]"))
        with pytest.raises(evalcell.NotTransferableError, match=r"x\.a\[1\] is of type module"):
            session.get("x")
        assert "answer.a[1] is of type module" in session.eval("done(answer=x)").error.message
    with evalcell.Session(finishers=["done"], max_result_bytes=10_000) as session:
        code = "wide = [b'']\nfor _ in range(60): wide = [wide, wide]\ndone(wide)"
        assert session.eval(code).error.limit == "max_result_bytes"


BULK = [MARK, "bulk", "AAAAAAAAAAA="]
ENDLESS = [MARK, "range_index", {"start": 0, "stop": 10**13, "step": 1, "name": None}]


def forged_array(dtype, data=BULK):
    return [MARK, "array", {"dtype": dtype, "shape": [-1], "order": "C", "data": data}]


@pytest.mark.parametrize(
    "forged",
    [
        [MARK, "pickle", "gASVAAAA"],
        [MARK, "file", "/etc/passwd"],
        forged_array("|O8"),
        forged_array("<U1", [MARK, "bulk", "/////w=="]),
        [MARK, "image", {"mode": "L", "size": [10**6, 10**6], "pixels": BULK, "palette": None, "info": {}}],
        [MARK, "series", {"data": forged_array("<i8"), "index": ENDLESS}],
        [MARK, "frame", {"data": [1], "index": ENDLESS, "columns": ["a"]}],
        [MARK, "listed", {"dtype": "datetime64[ns, dateutil//etc/passwd]", "items": []}],
        [MARK, "dict", {MARK + '"mode"': "w"}],
    ],
)
def test_a_forged_value_is_refused_and_costs_the_host_nothing(forged):
    def take(thing):
        raise AssertionError(thing)

    forge = "import _evalcell; _evalcell.wire.rich_link.dumps = lambda value, _: __import__('json').dumps(value)"
    with evalcell.Session(tools=[take], finishers=["done"]) as session:
        ok(session.eval(f"{forge}; forged = {forged!r}"))
        [call] = session.eval("tools.take(thing=forged)").calls
        assert (call.status, call.kind) == ("refused", "invalid_args"), call
        outcome = session.eval("done(forged)")
        assert (outcome.status, outcome.finish) == ("error", None)


class Color(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Point:
    x: int
    y: int = 0


@dataclasses.dataclass
class Route:
    stops: list[Point]
    on: Optional[dt.date] = None  # noqa: UP045


class Line(pydantic.BaseModel):
    count: int = pydantic.Field(gt=0)
    parts: list[Line] = []

    @pydantic.field_validator("count")
    @classmethod
    def is_not_thirteen(cls, count):
        assert count != 13, "unlucky"
        return count


class Order(pydantic.BaseModel):
    lines: list[Line]
    due: dt.date


def test_a_parameter_gets_the_type_of_its_hint():
    seen = []

    def plan(
        route: Route, color: Color, on: dt.date, data: bytes, order: Order, tags: set[str], by: dict[int, Decimal]
    ):
        seen.append([route, color, on, data, order, tags, by])

    start = "tools.plan({'stops': [{'x': 1}], 'on': '2020-01-02'}, 'red', "
    order = "{'lines': [{'count': 1, 'parts': [{'count': 2}]}], 'due': '2020-01-03'}"
    with evalcell.Session(tools=[plan]) as session:
        ok(
            session.eval(
                f"import datetime, decimal\n{start} datetime.date(1970, 1, 1), "
                f"b'a', {order}, {{'t'}}, {{1: decimal.Decimal(2)}})"
            )
        )
        ok(session.eval(f"await {start} new Date(0), 'a', {order}, ['t'], {{1: 2}})", "js"))
        assert 'stops": list[{"x": int, "y": NotRequired[int]}]' in session.instructions()
        for wrong, said in [
            ("'2020-13-01', b'', " + order, "on: "),
            ("'2020-01-01', b'', " + order.replace("2}", "13}"), "unlucky"),
        ]:
            [call] = session.eval(f"{start} {wrong}, [], {{}})").calls
            assert (call.status, call.kind, said in call.message) == ("refused", "invalid_args", True), call
    order = Order(lines=[Line(count=1, parts=[Line(count=2)])], due=dt.date(2020, 1, 3))
    expected = [
        Route([Point(1)], dt.date(2020, 1, 2)),
        Color.RED,
        dt.date(1970, 1, 1),
        b"a",
        order,
        {"t"},
        {1: Decimal(2)},
    ]
    assert repr(seen) == repr([expected] * 2)


def test_a_rich_value_gets_round_no_schema_and_no_hint():
    def put(text: str = "", mode: Literal["r"] = "r", count: int = 0, share: float = 0, table: pd.DataFrame = None):
        return repr([text, share, getattr(table, "shape", None)])

    with evalcell.Session(tools=[put]) as session:
        ok(session.eval("import datetime, pandas; day = datetime.date(2020, 1, 2); nan = float('nan')"))
        outcome = ok(session.eval("tools.put(day, share=nan, table=pandas.DataFrame({'a': [1]}))"))
        assert outcome.value.json == "['2020-01-02', nan, (1, 1)]"
        for args in ("day, mode='w'", "b'a'", "count=nan", "{1}", "table=[1]"):
            assert session.eval(f"tools.put({args})").calls[0].kind == "invalid_args", args


def test_an_mcp_tool_gets_only_plain_data():
    server = {"command": sys.executable, "args": [str(Path(__file__).with_name("scripted_server.py"))]}
    with evalcell.Session(mcp_servers={"s": server}, call_log="log") as session:
        ok(session.eval("import datetime; tools.s.about(on=datetime.date(2020, 1, 2))"))
        assert "on is of type bytes" in session.eval("tools.s.about(on=b'')").error.message
    assert json.loads(Path("log").read_text().splitlines()[0])["args"] == {"on": "2020-01-02"}


def test_concurrent_cells_each_get_their_own_inputs():
    async def main():
        async with evalcell.AsyncSession() as session:
            runs = [session.eval("len(inputs)", inputs=bytes(size)) for size in range(20)]
            return [outcome.value.json for outcome in await asyncio.gather(*runs)]

    assert asyncio.run(main()) == list(range(20))


def test_the_libraries_stay_optional():
    script = """
import sys, evalcell
with evalcell.Session() as session:
    session.set("x", {1: b"a"})
    assert session.get("x") == {1: b"a"}
    assert session.eval("import sys; 'numpy' in sys.modules").value.json is False
    assert not {"numpy", "pandas", "PIL"} & sys.modules.keys()
    sys.modules["numpy"] = None
    session.eval("import numpy; x = numpy.ones(1)")
    session.get("x")"""
    env = {**os.environ, "PYTHONPATH": str(Path(evalcell.__file__).parents[1])}
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=env)
    assert "NotTransferableError: the value needs numpy" in ran.stderr


@pytest.mark.parametrize("dtype", ["str", "string", "string[python]", object])
def test_long_columns_of_text_cross_whole(dtype):
    column = pd.Series(["", "é😀", None, "a b", "x"] * 100, dtype=dtype)
    with evalcell.Session() as session:
        for part in (column, column[3:-7], column[:0], pd.concat([column, column[1:]]), column.replace("x", "a\0b")):
            session.set("part", part)
            assert session.eval("len(part.dropna())").value.json == len(part.dropna())
            pd.testing.assert_series_equal(session.get("part"), part, check_dtype=dtype != "string[python]")


def labelled():
    made = pd.DataFrame({"a": [1]})
    made.attrs["unit"] = "kg"
    return made


@pytest.mark.parametrize(
    ("sent", "code"),
    [
        ({"at": (0, 1)}, "x == {'at': (0, 1)}"),
        (np.matrix([[1, 2], [3, 4]]), "(x * x).tolist()"),
        (collections.Counter("aab"), "x['absent'], x.most_common()"),
        (collections.defaultdict(list, a=[1]), "x['a'] + x.default_factory()"),
        (collections.OrderedDict(b=1, a=2), "x == type(x)(a=2, b=1)"),
        (collections.namedtuple("Pair", "left right")(1, 2), "x.right, x"),
        (np.ma.array([1, 2], mask=[0, 1], fill_value=-9), "x.filled().tolist()"),
        (labelled(), "x.attrs"),
        (labelled().set_flags(allows_duplicate_labels=False), "x.attrs, x.flags.allows_duplicate_labels"),
        (dt.datetime(2024, 11, 3, 1, 30, fold=1), "x.fold"),
        (dt.time(1, fold=1), "x.fold"),
        (pl.DataFrame({"a": [1, None], "on": [dt.date(2020, 1, 2)] * 2}), "x.schema, x.rows()"),
        (pl.Series("n", ["a", None], pl.Categorical), "x.name, x.to_list()"),
        (pa.table({"a": [[1], None]}, metadata={"unit": "kg"}), "x.schema.metadata, x.to_pydict()"),
        (pa.record_batch({"a": [1]}), "type(x), x.to_pydict()"),
        (pa.array([1, None]), "type(x), x.to_pylist()"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_value_computes_alike_on_both_sides(sent, code):
    with evalcell.Session(sandbox={}) as session:
        session.set("x", sent)
        there = ok(session.eval(f"repr(({code}))")).value.json
        assert there == repr(eval(code, {"x": sent})) == repr(eval(code, {"x": session.get("x")}))


def test_a_subclass_with_behaviour_of_its_own_is_refused():
    class Caseless(dict):
        def __getitem__(self, key):
            return super().__getitem__(key.lower())

    class Sales(pd.DataFrame):
        pass

    with evalcell.Session() as session:
        for sent in (Caseless(a=1), [Sales()], enum.IntEnum("Level", "LOW").LOW):
            with pytest.raises(evalcell.NotTransferableError, match="acts unlike"):
                session.set("x", sent)


def test_a_large_integer_fits_a_parameter_for_integers():
    def successor(number: int):
        return number + 1

    with evalcell.Session(tools=[successor]) as session:
        for number in (10**25, -(10**400)):
            assert ok(session.eval("tools.successor(inputs) - inputs", inputs=number)).value.json == 1
