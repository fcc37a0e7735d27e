"""Changes a case a little: by its structure where it is JSON, and else by its bytes."""

import contextlib
import json
import re

MAX_LENGTH = 20_000

NUMBERS = [
    *(
        str(sign * (2**bits - less))
        for bits in (0, 31, 53, 63, 64)
        for sign in (1, -1)
        for less in (0, 1)
    ),
    *("-0.0", "0.5", "1.0", "1e18", "1e308", "-1e308", "1e999", "1e-999", "NaN", "Infinity"),
    *("1e999999999", "1e-999999999", "9" * 15, "-" + "9" * 15),
    *("253402300800", "-62135596801", "9" * 400, "9" * 4400),
]
TEXTS = [
    *NUMBERS,
    *("", " ", "\x00", "\r\n", "\x1b[2J", "\x7f", "\x85", "\ud800", "\udc80", "\ufeff", "\u202e"),
    *("²", "٣", "ß", "İ", "é", "😀", "a" * 300, "a" * 5000, "*", "%", "%00", "%ff", "%2F", "{0}"),
    *(".", "..", "/", "\\", '"', "'", ",", ";", ":", "=", "==", "~", "(", ")", "[", "#", "?", "@"),
    *("true", "null", "none", "0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59.9999999-23:59"),
    *(
        "0001-01-01T00:00:00Z",
        "9999-12-31T23:59:59.999999999Z",
        "2026-02-30",
        "2026-01-01T00:00:00",
    ),
    *("http://[", "http://[::1]:99999", "https://a..b.invalid", "https://xn--.invalid", "//a℀b"),
    *("https://u:p@a.invalid:x/", "http://", "data:,", "did:key:z", "did:web:", "urn:"),
]
VALUES = [
    *(b"null", b"true", b"false", b"[]", b"{}", b"[null]", b"[[]]", b"[{}]", b'[""]', b'{"":null}'),
    *(b'"\xff"', b'{"\xff":1}', b'{"\\ud800":1}', b'{"\\u0000":1}', b'{"a":1,"a":[]}'),
    *(b"[" * depth + b"]" * depth for depth in (58, 62, 126, 600, 5000)),
    *(b'{"a":' * depth + b"1" + b"}" * depth for depth in (58, 62, 126, 600, 3000)),
]
_HOLE = "\x00hole"


class Mutator:
    def __init__(self, seeds):
        self._seeds = seeds
        # What the seeds hold is grafted elsewhere, so that members meet that no seed has together.
        self._members = []
        for seed in seeds:
            with contextlib.suppress(ValueError):
                self._members += [(k, holder[k]) for holder, k in _places([json.loads(seed.body)])]

    def mutated(self, case, random):
        for _ in range(random.choice((1, 1, 1, 2, 2, 4))):
            if case.texts and random.random() < (0.4 if case.body else 0.9):
                case = case._replace(texts=self._texts(dict(case.texts), random))
            else:
                case = case._replace(body=self._body(case.body, random)[:MAX_LENGTH])
        return case

    def _texts(self, texts, random):
        name, chance = random.choice(list(texts)), random.random()
        if chance < 0.05:
            del texts[name]
        elif chance < 0.2 and (others := random.choice(self._seeds).texts):
            texts.update([random.choice(list(others.items()))])
        else:
            texts[name] = self._text(texts[name], random)[:MAX_LENGTH]
        return texts

    def _text(self, text, random):
        chance = random.random()
        if chance < 0.3:
            return random.choice(TEXTS)
        if chance < 0.7:
            words = re.split(r"([^\w-])", text)
            words[random.randrange(len(words))] = random.choice(random.choice((TEXTS, words)))
            return "".join(words)
        return self._bytes(text.encode(errors="replace"), random).decode("latin-1")

    def _body(self, body, random):
        if random.random() < 0.9:
            with contextlib.suppress(ValueError, RecursionError):
                return self._json([json.loads(body)], random)
        return self._bytes(body, random)

    def _json(self, root, random):
        holder, key = random.choice(list(_places(root)))
        old, (name, graft) = holder[key], random.choice(self._members or [("a", 1)])
        filling = random.choice(VALUES)
        match random.randrange(10), old:
            case 0, _ if holder is not root:
                del holder[key]
            case 1, _:
                holder[key] = graft
            case 2, _:
                holder[key] = random.choice(([old], {str(name): old}, json.dumps(old), None))
            case 3, _:
                holder[key] = random.choice([v for k, v in self._members if k == key] or [None])
            case 4 | 5 | 6, dict():
                old[str(name)] = random.choice((graft, graft, _HOLE))
            case 7, dict() if old:
                name = random.choice(list(old))
                snake = re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), name)
                old[random.choice((snake, self._text(name, random)))] = old.pop(name)
            case 4 | 5 | 6, list():
                old += random.choice((old[:1], old[:1] * 40, [graft], [_HOLE]))
            case 4 | 5 | 6 | 7, str():
                holder[key] = self._text(old, random)
            case (8, _) | (4 | 5 | 6 | 7, int() | float()):
                holder[key], filling = _HOLE, random.choice(NUMBERS).encode()
            case _:
                holder[key] = _HOLE
        return json.dumps(root[0]).encode().replace(json.dumps(_HOLE).encode(), filling)

    def _bytes(self, data, random):
        if data and random.random() < 0.4:
            at = random.randrange(len(data))
            byte = random.choice((data[at] ^ 1 << random.randrange(8), data[at] - 1, data[at] + 1))
            return data[:at] + bytes([byte % 256]) + data[at + 1 :]
        start, other = random.randint(0, len(data)), random.choice(self._seeds).body
        end = start + random.choice((0, 1, 1, 2, 8, len(data)))
        text = random.choice(TEXTS).encode(errors="surrogatepass")
        piece = other[random.randint(0, len(other)) :][: random.randint(1, 60)]
        middle = random.choice((b"", random.randbytes(1), data[start:end] * 2, text, piece))
        return data[:start] + middle + data[end:]


def _places(holder):
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])
