"""Writers that append to one queue, under a spin lock with back-off or under a ticket lock."""

import numpy as np

import tilelang
import tilelang.language as T
from samples.simt.compare import show

LOCK, NEXT_TICKET, SERVING, TAIL = range(0, 512, 128)  # words that share a line would queue behind each other


@tilelang.jit(platform="A5")
def append(writers=64, lock="ticket", back_off=0):
    @T.macro
    def push(State, Queue, item):
        tail = State[TAIL]
        Queue[tail] = item
        State[TAIL] = tail + 1

    @T.prim_func
    def kernel(State: T.Tensor((512,), "int32"), Queue: T.Tensor((writers,), "int32")):
        with T.Kernel(writers, threads=32) as block:
            if T.get_lane_idx() == 0:  # lanes of one warp must not wait for each other
                if lock == "ticket":
                    ticket = T.atomic_add(State[NEXT_TICKET], 1, return_prev=True)
                    while T.atomic_load(State[SERVING], "acquire") != ticket:
                        pass
                    push(State, Queue, block)
                    T.atomic_store(State[SERVING], ticket + 1, "release")
                else:
                    pause = T.alloc_var("int32", 500)
                    while T.atomic_cas(State[LOCK], 0, 1, "acquire") != 0:
                        if back_off:
                            T.nanosleep(pause + block * 37 % 64 * pause // 64)
                            pause = T.min(2 * pause, back_off)
                    push(State, Queue, block)
                    T.atomic_store(State[LOCK], 0, "release")

    return kernel


def main(writers=64):
    profiles = {}
    for name, arguments in {"spin": ("spin",), "spin, back-off": ("spin", 8000), "ticket": ("ticket",)}.items():
        queue = np.full(writers, -1, np.int32)
        profiles[name] = (
            append(writers, *arguments).with_options(checks="error").profile(np.zeros(512, np.int32), queue)
        )
        assert sorted(queue) == list(range(writers))
    show(profiles)
    return profiles


if __name__ == "__main__":
    main()
