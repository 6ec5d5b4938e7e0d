from __future__ import annotations

import copy
import gc

import numpy as np
import pytest

from backend_sim.native import F32, I64, U8, Record, grown, native, view, zeros


class Machine(Record):
    busy: bool
    clock: float = 1.5
    queues: tuple[Queue, ...]
    spill: Queue


class Queue(Record):
    count: int
    items: I64

    def push(self, item: int) -> None:
        self.items[self.count] = item
        self.count += 1


def shortest(machine: Machine) -> Queue:
    best = machine.queues[0]
    for queue in machine.queues:
        if queue.count < best.count:
            best = queue
    return best


@native
def deal(machine: Machine, items: I64) -> None:
    for item in items:
        queue = shortest(machine)
        (queue if queue.count < len(queue.items) else machine.spill).push(item)
        machine.clock += 1
    machine.busy = not machine.busy


def test_host_and_code_share_fields(either_mode):
    first = np.zeros(2, np.int64)
    machine = Machine(queues=[Queue(items=first), Queue(items=zeros(2))], spill=Queue(items=zeros(1)))
    gc.collect()
    deal(machine, np.arange(1, 6))
    assert first.tolist() == [1, 3]
    assert list(machine.queues[1].items) == [2, 4]
    assert (machine.busy, machine.clock, machine.spill.count) == (True, 6.5, 1)

    with pytest.raises(IndexError):
        deal(machine, np.array([6]))
    machine.spill.items = grown(machine.spill.items, 3)
    machine.clock = 0
    deal(machine, np.array([6]))
    assert (list(machine.spill.items), machine.clock, machine.busy) == ([5, 6, 0], 1.0, False)


def test_an_unset_record_raises(either_mode):
    with pytest.raises(AttributeError):
        deal(Machine(queues=[Queue()]), np.array([1]))


@native
def write_through_views(floats: F32, raw: U8) -> int:
    before = raw[3]
    floats[0] = -2.0
    floats[1] = 1e300
    return raw[3] - before


def test_views_of_one_memory_alias(either_mode):
    floats = np.zeros(2, np.float32)
    assert write_through_views(floats, view(floats.view(np.uint8))) == 0xC0
    assert floats.tolist() == [-2.0, np.inf]


@pytest.mark.parametrize("name", ["I8", "I16", "I32", "I64", "U8", "U16", "U32"])
def test_element_types(either_mode, module_from, name):
    module = module_from(f"""
        @native
        def swap(a: {name}) -> int:
            a[0], a[1] = a[1], a[0]
            return a[0] // 2 - a[1] // 2
    """)
    limits = np.iinfo(getattr(module, name).dtype)
    array = np.array([limits.min, limits.max], limits.dtype)
    assert module.swap(array) == limits.max // 2 - limits.min // 2
    assert array.tolist() == [limits.max, limits.min]


@pytest.mark.parametrize(
    "items", [np.zeros(2), np.zeros(2, np.int32), np.arange(4)[::2], np.zeros((2, 2), np.int64), [1], b"12345678"]
)
def test_wrong_arrays_are_refused(either_mode, items):
    with pytest.raises(TypeError, match="Queue.items"):
        Queue(items=items)
    with pytest.raises(TypeError, match="argument 'items'"):
        deal(Machine(), items)


def test_other_misuse_is_refused(either_mode):
    with pytest.raises(TypeError, match="must be a Machine"):
        deal(Queue(), zeros(1))
    with pytest.raises(TypeError, match="no field 'cuont'"):
        Queue(cuont=1)
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.deepcopy(Queue())
