"""Writes bytes as their difference from earlier ones, which suits a conversation that grows."""

Delta = list[bytes | tuple[int, int]]
"""New bytes, and the start and end of each range that is copied."""

_BLOCK = 512
# How far ahead a block is looked for, which keeps the time linear when nothing is alike.
_WINDOW = 65_536


def difference(old: bytes, new: bytes) -> Delta:
    delta: Delta = []
    done = 0
    for start in range(0, len(old) - _BLOCK + 1, _BLOCK):
        end = start + _BLOCK
        found = new.find(old[start:end], done, done + _WINDOW)
        if found < 0:
            continue
        if found > done:
            delta.append(new[done:found])
        last = delta[-1] if delta else None
        if isinstance(last, tuple) and last[1] == start:
            delta[-1] = last[0], end
        else:
            delta.append((start, end))
        done = found + _BLOCK
    return [*delta, new[done:]]


def apply(old: bytes, delta: Delta) -> bytes:
    return b"".join(each if isinstance(each, bytes) else old[each[0] : each[1]] for each in delta)
