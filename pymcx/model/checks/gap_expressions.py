"""Finds the calls and comparisons in a function's bytecode that ask about gaps. Its source may not be at hand."""

import dis
import functools
import re
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import NamedTuple

# The names by which Python, NumPy, pandas, polars and scikit-learn test for gaps, fill them or skip them.
ABOUT_GAPS = re.compile(
    r"(is|not|fill|drop|skip)_?na[nt]?$|^nan.|_nan?$|(^|_)na_|null|finite|interpolate|^[fb]fill$|masked|Imputer"
    r"|^fmax$|^fmin$|^groupby$|^pivot_table$|^isinstance$|^combine_first$|coalesce"
)
PANDAS_TESTS = ("fillna", "dropna", "isna", "isnull", "notna", "notnull", "ffill", "bfill", "interpolate", "groupby")
# The usual ways for a gap to become a value: a comparison, these names, or a function that is made on the spot.
_HIDING = ("get_dummies", "isin", "between", "codes", "factorize")
_GAPS = ("nan", "NA", "NaT")
_CALLS = ("CALL", "CALL_KW", "CALL_FUNCTION_EX")
_LAZY = ("map", "filter")  # These run a test only within the call that takes their result.
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_VARIABLES = ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_NAME")
# From Python 3.13, each of these instructions does the work of two.
_PAIRS = {"LOAD_FAST_LOAD_FAST": "LOAD_FAST", "STORE_FAST_LOAD_FAST": "STORE_FAST"}


class Expression(NamedTuple):
    """The instructions from the offset `first` to `last`. They read `variables`, and mention all the `words`."""

    first: int
    last: int
    variables: tuple[str, ...]
    words: frozenset[str]
    is_about_codes: bool  # It is a test for gaps only if its variable holds pandas' codes, in which a gap is -1.
    is_left_to_pandas: bool  # Only its calls of pandas may see the gaps, since the rest of it could hide some.


@functools.lru_cache(maxsize=1024)
def about_gaps(code: CodeType) -> tuple[Expression, ...]:
    """Each call of such a function, with the methods after it; each `x is None`, `x == None`, `x != x` or `x < 0`."""
    steps = list(_single_instructions(code))
    starts, spans = _starts(steps), set()
    calls = [end for end in starts if steps[end].opname in _CALLS]
    for place, step in enumerate(steps):
        is_identity = step.opname == "IS_OP" or step.opname.endswith("_NONE")
        is_comparison = step.opname == "COMPARE_OP" and _compares_for_gaps(steps[starts[place] : place])
        if is_identity or is_comparison or _tests_a_code(steps[starts[place] : place + 1]):
            spans.add((starts[place], place))
        elif _names_a_test(code, step) or (step.argval in _GAPS and "replace" in code.co_names):
            around = (starts[end] for end in calls if starts[end] <= place < end)
            start = next((x for x in around if steps[x].argval not in _LAZY), None)
            if start is not None:
                spans.add((start, max(end for end in calls if starts[end] == start)))
    seen = {
        _loop_around(steps, starts, start, end) if steps[start].offset % 2 else (start, end) for start, end in spans
    }
    return tuple(_expression(code, steps[start : end + 1]) for start, end in sorted(seen))


def _loop_around(steps: Sequence[dis.Instruction], starts: dict[int, int], start: int, end: int) -> tuple[int, int]:
    """For a test that has read its variable before a tracer can step in: the whole loop whose entry that is."""
    head = start - 2
    while steps[head].opname.startswith(("STORE_FAST", "UNPACK_SEQUENCE")):
        head -= 1
    if steps[head].opname != "FOR_ITER":
        return start, end
    source = max((k for k in range(head) if steps[k].opname == "GET_ITER"), default=None)
    last = next(k for k, step in enumerate(steps) if step.offset == steps[head].argval)
    return (start, end) if source is None else (starts[source], last)


def _single_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """A load that shares its instruction with a store gets an odd offset, so its expression begins after the store."""
    for step in dis.get_instructions(code):
        if first := _PAIRS.get(step.opname):
            offsets = step.offset, step.offset + (first == "STORE_FAST")
            for name, variable, offset in zip((first, "LOAD_FAST"), step.argval, offsets, strict=True):
                yield step._replace(opname=name, opcode=dis.opmap[name], argval=variable, offset=offset)
        elif step.opname != "EXTENDED_ARG":
            yield step


def _starts(steps: Sequence[dis.Instruction]) -> dict[int, int]:
    """For each instruction, the first of the expression that it ends: the last to find the stack without that part."""
    starts, latest, at_jumps, depth = {}, {}, dict[int, int](), 0
    for place, step in enumerate(steps):
        depth = at_jumps.get(step.offset, depth)
        latest[depth] = place
        if step.opcode in dis.hasjrel:
            at_jumps[step.argval] = depth + dis.stack_effect(step.opcode, step.arg, jump=True)
        depth += dis.stack_effect(step.opcode, step.arg, jump=False)
        leaves_result = step.opcode not in dis.hasjrel
        starts[place] = latest.get(depth - leaves_result, place)
    return starts


def _words(code: CodeType, step: dis.Instruction) -> list[str]:
    """The names and texts that an instruction mentions. It may have several, as the keywords of a call are."""
    found = code.co_consts[step.arg] if step.opname == "KW_NAMES" and step.arg is not None else step.argval
    return [x for x in (found if isinstance(found, tuple) else [found]) if isinstance(x, str)]


def _names_a_test(code: CodeType, step: dis.Instruction) -> bool:
    are_keywords = step.opname == "KW_NAMES" or (step.opname == "LOAD_CONST" and isinstance(step.argval, tuple))
    if are_keywords and "na" in _words(code, step):  # Pandas' methods for text have it. A variable may have any name.
        return True
    is_name = are_keywords or step.opname.startswith((*_ATTRIBUTES, *_VARIABLES))
    return is_name and any(map(ABOUT_GAPS.search, _words(code, step)))


def _compares_for_gaps(operands: Sequence[dis.Instruction]) -> bool:
    read = [(x.opname, x.argval) for x in operands]
    return read[: len(read) // 2] == read[len(read) // 2 :] or read[-1] == ("LOAD_CONST", None)


def _tests_a_code(steps: Sequence[dis.Instruction]) -> bool:
    """Whether it asks if a variable, or an attribute named `codes`, is -1."""
    if len(steps) < 3 or steps[-1].opname != "COMPARE_OP":
        return False
    is_codes = steps[0].opname.startswith(_VARIABLES) if len(steps) == 3 else steps[-3].argval == "codes"
    return is_codes and (steps[-1].argval, steps[-2].argval) in (("<", 0), (">=", 0), ("==", -1), ("!=", -1), (">", -1))


def _expression(code: CodeType, steps: Sequence[dis.Instruction]) -> Expression:
    variables = {name: None for x in steps if x.opname.startswith(_VARIABLES) for name in _words(code, x)}
    words = frozenset(word for x in steps for word in _words(code, x))
    is_about_codes = len(steps) == 3 and _tests_a_code(steps)
    return Expression(steps[0].offset, steps[-1].offset, tuple(variables), words, is_about_codes, _may_hide(steps))


def _may_hide(steps: Sequence[dis.Instruction]) -> bool:
    """Whether it is a chain of pandas' methods in which a gap could escape the test, or count as a value before it."""
    methods = [x.argval for x in steps[2:] if x.opname in _ATTRIBUTES] + [steps[1].argval] * (steps[0].argval != "pd")
    if steps[-1].opname not in _CALLS or not any(name in PANDAS_TESTS for name in methods):
        return False
    is_for_some_columns = "fillna" in methods and any(x.opname.endswith("_MAP") for x in steps)
    return is_for_some_columns or any(x.opname in ("COMPARE_OP", "MAKE_FUNCTION") or x.argval in _HIDING for x in steps)
