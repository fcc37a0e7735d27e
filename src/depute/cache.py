"""A mapping of bounded size, for what `functools.lru_cache` cannot keep: values that are put."""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any, TypeVar, overload

K = TypeVar("K")
V = TypeVar("V")
D = TypeVar("D")


class BoundedCache(MutableMapping[K, V]):
    """When it is full, it evicts the item that was written longest ago. Reading changes nothing.

    With `size_of`, the items' sizes may add up to `max_size` at most, but the newest is kept
    whatever its size. Without `size_of`, several threads may get and set items at once.
    """

    def __init__(
        self,
        max_items: int,
        *,
        max_size: float = math.inf,
        size_of: Callable[[K, V], int] | None = None,
    ) -> None:
        self._max_items = max_items
        self._max_size = max_size
        self._size_of = size_of
        self._items: OrderedDict[K, V] = OrderedDict()
        self._sizes: dict[K, int] = {}
        self._size = 0

    def __getitem__(self, key: K) -> V:
        return self._items[key]

    def __setitem__(self, key: K, value: V) -> None:
        items = self._items
        items.pop(key, None)
        items[key] = value
        if self._size_of:
            size = self._size_of(key, value)
            self._size += size - self._sizes.get(key, 0)
            self._sizes[key] = size
        while len(items) > self._max_items or (self._size > self._max_size and len(items) > 1):
            oldest, _ = items.popitem(last=False)
            self._size -= self._sizes.pop(oldest, 0)

    def __delitem__(self, key: K) -> None:
        del self._items[key]
        self._size -= self._sizes.pop(key, 0)

    def __iter__(self) -> Iterator[K]:
        return iter(self._items)

    def __contains__(self, key: object) -> bool:
        return key in self._items

    def __len__(self) -> int:
        return len(self._items)

    @overload
    def get(self, key: K, /) -> V | None: ...

    @overload
    def get(self, key: K, default: V | D, /) -> V | D: ...

    def get(self, key: K, default: Any = None, /) -> Any:
        # The inherited one raises and catches an exception for every miss.
        return self._items.get(key, default)
