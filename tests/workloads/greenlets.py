"""Switches between greenlets, which swap parts of the C stack, with allocations in between."""

from greenlet import getcurrent, greenlet

ROUNDS = 200
main = getcurrent()


def descend(depth, blocks):
    if depth:
        # Through map, so that each level has C frames too.
        return sum(map(lambda _: descend(depth - 1, blocks), [0]))
    for _ in range(ROUNDS):
        blocks.append(bytearray(10_000))
        main.switch()
    return len(blocks)


held = [[] for _ in range(10)]
workers = [greenlet(lambda depth=depth: descend(depth, held[depth])) for depth in range(10)]
for _ in range(ROUNDS):
    for worker in workers:
        worker.switch()
print(sum(worker.switch() for worker in workers))
