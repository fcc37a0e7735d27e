"""The back-off and the bounded cache that the rest of depute shares."""

from depute.backoff import Backoff
from depute.cache import BoundedCache


def test_delays_double_up_to_the_longest():
    backoff = Backoff(0.25, 3.0)
    assert [backoff.delay(failures) for failures in range(7)] == [0, 0.25, 0.5, 1, 2, 3, 3]
    assert backoff.delay(10**6) == 3


def test_jitter_spreads_even_the_longest_delay():
    delays = {Backoff(1, 600, jitter=(1, 1.5)).delay(50) for _ in range(100)}
    assert len(delays) > 1
    assert all(600 <= delay <= 900 for delay in delays)


def test_a_full_cache_evicts_what_was_written_longest_ago():
    cache = BoundedCache(2)
    cache.update(a=1, b=2)
    cache["a"] = 3
    assert cache.get("b") == 2
    cache["c"] = 4
    assert dict(cache) == {"a": 3, "c": 4}


def test_a_cache_counts_sizes_and_keeps_its_newest_item():
    cache = BoundedCache(10, max_size=5, size_of=lambda _, value: len(value))
    cache.update(a="xxx", b="xx")
    cache["a"] = "x"
    del cache["b"]
    cache["c"] = "xxxx"
    assert list(cache) == ["a", "c"]
    cache["d"] = "x" * 9
    assert list(cache) == ["d"]
