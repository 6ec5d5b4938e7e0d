"""The functions that only threads can call, with the number of arguments of each.

Those in `EFFECTS` act, or depend on other threads. The first argument of each is a mutable variable that nothing
else uses: it keeps the call from being moved, dropped or merged with another, and its name tells them apart. Within
one statement such a call happens once, however often it appears. A `Load` as the second argument names an element,
which is not read.
"""

from enum import IntFlag

from isa_spec.instructions.simt import ATOMICS, LOAD_HINTS, REDUCTIONS, SHUFFLES, STORE_HINTS


class Order(IntFlag):
    RELAXED = 0
    ACQUIRE = 1
    RELEASE = 2


ACCESSES = {
    **{f"atomic_{how}": 5 for how in ATOMICS},  # element, value, expected, order
    **{f"load_{hint}": 3 for hint in LOAD_HINTS},  # element, order
    **{f"store_{hint}": 4 for hint in STORE_HINTS},  # element, value, order
    "prefetch": 2,
}
BLOCK_BARRIERS = {"sync_threads": 1, "sync_count": 2, "sync_grid": 1}
EFFECTS = {
    **ACCESSES,
    **BLOCK_BARRIERS,
    "sync_some": 3,  # id, threads
    **dict.fromkeys(("sync_warp", "fence_block", "fence_device", "invalidate"), 1),
    "sleep": 2,
    **{f"shuffle_{mode}": 4 for mode in SHUFFLES},  # value, lane or distance, width
    "ballot": 2,
    **{f"warp_{how}": 2 for how in REDUCTIONS},
}
THREAD_FUNCTIONS = {
    **EFFECTS,
    "mulhi": 2,
    "unpack": 2,  # word, bit
    "pack": 3,  # value, word, bit
}
