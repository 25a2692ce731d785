"""Turns a recurrence that a Python loop left into a `scan`, also where its steps differ.

A *chain* of like nodes cuts the graph into steps: each has one node of the chain, and whatever else that node needs
and an earlier one of the chain leads to. Nodes that are reached the same way in their steps share a *slot*, which is
one op of the loop's body. Where the steps differ in what a slot reads, as data or a long season makes them, a sequence
of choices says which. Values that later steps read wait in registers.
"""

import graphlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pymcx.compiler.likeness import LIKENESS_DEPTH, MANY, computes, following_their_kind, kinds_of
from pymcx.graph.node import BOOL, INDEX, Node, Substitution, constant, descendants, placeholder, rebuild, walk
from pymcx.graph.ops import elementwise as ew
from pymcx.graph.ops import scalarising, shapes

LEAST_SHRINKING = 4  # A body is compiled forwards and backwards, and in a loop, so it must be this much shorter.
LITTLE_WASTE = 1.5  # No other chain is tried once a loop does at most this much work for each op that it replaces.
MOST_REGISTERS = 512  # Each step goes through all registers of a slot, and the gradient keeps a copy of them.
ODD_STEPS = 3  # Up to so many first steps stay as they are if no other is like them, which spares the body choices.


def roll_recurrences(outputs: Sequence[Node]) -> list[Node]:
    """`outputs`, with each long run of like steps, of which each needs an earlier one, as a `scan`."""
    order, best = walk(outputs), None
    for chain in _chains(order):
        loop = _Loop(order, outputs, chain)
        if loop.is_worthwhile and (best is None or loop.waste < best.waste):
            best = loop
            if loop.waste <= LITTLE_WASTE:
                break
    return roll_recurrences(best.rolled()) if best else list(outputs)


def _chains(order: Sequence[Node]) -> Iterator[list[Node]]:
    """Chains through the nodes that cannot be packed since they follow their kind; those of the strictest kinds first.

    A looser kind is needed where data changes a step, as a product with 1 or a sum with 0 is left out.
    """
    stuck: set[Node] = set()
    for depth in range(LIKENESS_DEPTH, 0, -1):
        kinds, chains = kinds_of(order, computes, depth), defaultdict[int, list[Node]](list)
        followers = following_their_kind(order, kinds)
        for node in order:
            if node in followers and computes(node):
                chains[kinds[node]].append(node)
        stuck = stuck or {node for chain in chains.values() for node in chain}
        if len(stuck) < MANY:
            return
        # The shortest chain is the likeliest to have just one node in each step. Others of its length add nothing.
        by_length = {len(x): x for x in chains.values() if len(x) >= MANY and not stuck.isdisjoint(x)}
        yield from (by_length[length] for length in sorted(by_length))


@dataclass(eq=False)
class _Slot:
    """One op of the body. `nodes` has what it stands for in each step that uses it; in the others it is idle."""

    nodes: dict[int, Node] = field(default_factory=dict)
    last_reads: dict[Node, int] = field(default_factory=dict)  # For each value that its registers hold, the last step.

    @property
    def example(self) -> Node:
        return next(iter(self.nodes.values()))


class _Source(NamedTuple):
    """Where a slot reads: another slot's result of this step or of an earlier one; or, with no slot, from outside."""

    slot: _Slot | None
    is_earlier: bool = False


_OUTSIDE = _Source(None)
Reads = dict[_Source, dict[int, Node]]  # For one input of a slot: the nodes that each source gives, by step.


def _steps(order: Sequence[Node], chain: Sequence[Node]) -> list[dict[Node, int]]:
    """The nodes of each step, each with the number of the way by which it is first reached from the step's end."""
    left, ways, steps = set(descendants(order, chain)), dict[Hashable, int](), []
    for end in chain:
        step, pending = dict[Node, int](), [(end, -1, 0)]
        while pending:
            node, user, position = pending.pop()
            if node in left:
                left.remove(node)
                inputs = (x if x.dtype == INDEX else (x.shape, x.dtype) for x in node.inputs)
                step[node] = ways.setdefault((user, position, node.op, *node.attrs.values(), *inputs), len(ways))
                pending += [(x, step[node], k) for k, x in enumerate(node.inputs)][::-1]
        steps.append(step)
    forms = [tuple(step.values()) for step in steps]
    counts = Counter(forms)
    return steps[next((k for k in range(ODD_STEPS) if counts[forms[k]] > 1), ODD_STEPS) :]


class _Loop:
    """The plan of the loop that a `chain` gives."""

    def __init__(self, order: Sequence[Node], outputs: Sequence[Node], chain: Sequence[Node]) -> None:
        steps, slots = _steps(order, chain), defaultdict[int, _Slot](_Slot)
        self.outputs, self.length = outputs, len(steps)
        self.places = {node: (number, slots[way]) for number, step in enumerate(steps) for node, way in step.items()}
        for node, (number, slot) in self.places.items():
            slot.nodes[number] = node
        self.reads = {slot: [self._reads(slot, k) for k in range(len(slot.example.inputs))] for slot in slots.values()}
        self.registers = {slot: self._allot(slot) for slot in self.reads if slot.last_reads}
        self.counts = {slot: max(numbers.values()) + 1 for slot, numbers in self.registers.items()}
        needed = [*(x for node in order if node not in self.places for x in node.inputs), *outputs]
        self.emitted = list(dict.fromkeys(self.places[x][1] for x in needed if x in self.places))
        self.size = sum(1 + sum(len(reads) - 1 for reads in inputs) for inputs in self.reads.values())

    @property
    def waste(self) -> float:
        """The work of the loop, over that of the ops that it replaces."""
        return self.length * (self.size + sum(count - 1 for count in self.counts.values())) / len(self.places)

    @property
    def is_worthwhile(self) -> bool:
        """A node of several results, such as an inner loop, can be neither kept nor chosen, and must not run idle."""
        for slot, inputs in self.reads.items():
            is_kept = slot in self.registers or slot in self.emitted
            if slot.example.parts and (is_kept or len(slot.nodes) < self.length):
                return False
            for x, reads in zip(slot.example.inputs, inputs, strict=True):
                if x.parts and (len(reads) > 1 or len(set(reads.get(_OUTSIDE, {}).values())) > 1):
                    return False
        fits = max(self.counts.values(), default=0) <= MOST_REGISTERS
        return fits and LEAST_SHRINKING * self.size <= len(self.places)

    def _reads(self, slot: _Slot, position: int) -> Reads:
        reads: Reads = {}
        for step, node in slot.nodes.items():
            x = node.inputs[position]
            made, maker = self.places.get(x, (step, None))
            reads.setdefault(_Source(maker, made < step), {})[step] = x
        if len(reads) > 1 and _OUTSIDE in reads:
            # What only the first steps take from outside, in place of an earlier result, starts in the registers.
            first, second, *_ = reads
            if first == _OUTSIDE and second.is_earlier and max(reads[first]) < min(reads[second]):
                reads[second] |= reads.pop(first)
        for (maker, is_earlier), nodes in reads.items():
            if maker and is_earlier:
                maker.last_reads |= {x: max(step, maker.last_reads.get(x, 0)) for step, x in sorted(nodes.items())}
        return reads

    def _made_at(self, x: Node) -> int:
        return self.places[x][0] if x in self.places else -1

    def _allot(self, slot: _Slot) -> dict[Node, int]:
        """Each value takes the first register that is free. A step reads the registers before it writes to them."""
        busy_until, numbers = list[int](), {}
        for x in sorted(slot.last_reads, key=self._made_at):
            numbers[x] = next((k for k, end in enumerate(busy_until) if end <= self._made_at(x)), len(busy_until))
            busy_until[numbers[x] : numbers[x] + 1] = [slot.last_reads[x]]
        return numbers

    def rolled(self) -> list[Node]:
        """The outputs, with the loop in place of its steps."""
        body = _Body(self)
        _, _, stacks = scalarising.scan(
            [*body.state.values(), *body.rows.values()],
            [*map(body.written, body.state), *(body.results[slot] for slot in self.emitted)],
            [self._first_values(slot) for slot in body.state],
            list(body.rows),
            False,
        )
        done = Substitution()
        for slot, stack in zip(self.emitted, stacks, strict=True):
            for step, node in slot.nodes.items():
                done.define(node, shapes.row(stack, step))
        return list(map(done, self.outputs))

    def _first_values(self, slot: _Slot) -> Node:
        values = [constant(np.ones(slot.example.shape, slot.example.dtype))] * self.counts[slot]
        for x, number in self.registers[slot].items():
            if x not in self.places:
                values[number] = x
        return shapes.stack(values) if len(values) > 1 else values[0]


class _Body:
    """One step of a `_Loop`. `state` has each slot's registers, and `rows` the argument for each sequence."""

    def __init__(self, loop: _Loop) -> None:
        self._loop, self.results, self.state = loop, dict[_Slot, Node](), dict[_Slot, Node]()
        self.rows = {shapes.zeros((loop.length,)): placeholder(())}  # This gives the loop its length.
        for slot, count in loop.counts.items():
            shape = slot.example.shape
            self.state[slot] = placeholder((count, *shape) if count > 1 else shape, slot.example.dtype)
        self._writes = {slot: self._places_written(slot) for slot in self.state}
        needs = {
            slot: [source.slot for source in itertools.chain(*inputs) if source.slot and not source.is_earlier]
            for slot, inputs in loop.reads.items()
        }
        for slot in graphlib.TopologicalSorter(needs).static_order():
            self.results[slot] = rebuild(slot.example, list(map(self._input, loop.reads[slot])))

    def _varying(self, nodes: dict[int, Node]) -> Node:
        """What is each of `nodes` in its step, and any of them in the other steps."""
        first = next(iter(nodes.values()))
        if len(set(nodes.values())) == 1:
            return first
        sequence = shapes.stack([nodes.get(step, first) for step in range(self._loop.length)])
        return self.rows.setdefault(sequence, placeholder(first.shape, first.dtype))

    def _number(self, numbers: dict[int, int]) -> Node:
        return self._varying({step: constant(float(number)) for step, number in numbers.items()})

    def _input(self, reads: Reads) -> Node:
        choice = self._number({step: k for k, nodes in enumerate(reads.values()) for step in nodes})
        chosen, *others = (self._read(source, nodes) for source, nodes in reads.items())
        for k, other in enumerate(others, 1):
            chosen = ew.where(ew.equal(choice, float(k)), other, chosen)
        return chosen

    def _read(self, source: _Source, nodes: dict[int, Node]) -> Node:
        slot = source.slot
        if slot is None:
            return self._varying(nodes)
        if not source.is_earlier:
            return self.results[slot]
        if self._loop.counts[slot] == 1:
            return self.state[slot]
        number = self._number({step: self._loop.registers[slot][x] for step, x in nodes.items()})
        value = shapes.total(ew.where(self._is_register(slot, number), ew.as_float(self.state[slot]), 0.0), [0])
        return ew.as_bool(value) if slot.example.dtype == BOOL else value

    def _is_register(self, slot: _Slot, number: Node) -> Node:
        count = self._loop.counts[slot]
        return ew.equal(number, np.arange(float(count)).reshape((count,) + (1,) * slot.example.ndim))

    def _places_written(self, slot: _Slot) -> Node:
        """The register to which a step writes, or -1. No step reads what the last one leaves."""
        numbers = {step: self._loop.registers[slot].get(x, -1) for step, x in slot.nodes.items()}
        return self._number({step: numbers.get(step, -1) for step in range(self._loop.length - 1)})

    def written(self, slot: _Slot) -> Node:
        """The registers of `slot` after the step."""
        number = self._writes[slot]
        is_written = self._is_register(slot, number) if self._loop.counts[slot] > 1 else ew.equal(number, 0.0)
        return ew.where(is_written, self.results[slot], self.state[slot])
