"""Chains of authority, and the other things that a stranger signs or seals.

A case is one header or one set of claims, and is signed after it has been mutated.
"""

import asyncio
import contextlib
import json

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from depute.protocol import protojson
from depute.protocol.authority import SEPARATOR
from depute.protocol.errors import DeputeError, UnavailableError
from depute.protocol.extensions import IDENTITY
from depute.settings import Settings
from depute.trust import Principal, Trust, grant, revocation
from depute.trust.aps import ApsTxt
from depute.trust.authority.verification import ChainVerifier
from depute.trust.cards.canonical import forms, plain
from depute.trust.cards.verification import verify_without_recheck
from depute.trust.encoding import sha256
from depute.trust.identity.certificates import issue
from depute.trust.jwks import KeySets
from depute.trust.receipts.format import ReceiptSigner, SignedReceipt
from depute.trust.receipts.verification import ReceiptVerifier
from depute.trust.sealed import frames
from tests.fuzz.cases import case
from tests.fuzz.jws import key_of, segments, signed
from tests.fuzz.served import SETTINGS
from tests.support.internals import aps_signed_bytes, certifiers_of
from tests.support.signing import full_card

ROOT, MIDDLE, LAST = (key_of(name) for name in ("root", "middle", "last"))
URL, FAR = "https://agent.invalid", 2**33
PRINCIPALS = Trust(keys=LAST.public(), principals=[Principal("acme", ROOT.public(), scopes="a b")])
CARDS = Trust(keys=LAST.public(), certifiers=ROOT.public(), if_unreachable="allow")
# With no rule, the guard looks up no address that a mutation names.
SETS = KeySets(())


def _links():
    limits = {"skills": ["s", "t"], "audience": [URL, LAST.thumbprint], "lifetime": 10**9}
    first = grant(ROOT, to=MIDDLE.thumbprint, scopes="a b", name="m", **limits)
    both = grant(MIDDLE, to=LAST.thumbprint, scopes="a", under=first, depth=0)
    parent = first.last.id.encode()
    texts = str(both).split(SEPARATOR)
    return [each.replace(parent, b"PARENT") for text in texts for each in segments(text)]


def _card():
    claims = {"iss": URL, "sub": "a", "exp": FAR, "revocations": f"{URL}/r", "organization": "A"}
    certificate = issue(LAST, ROOT, claims | {"domains": ["agent.invalid"], "person": {"a": "b"}})
    header = {"alg": "EdDSA", "kid": LAST.kid, "exp": FAR, "jku": f"{URL}/k", "jwk": LAST.public()}
    stated = {"certificate": "CERTIFICATE", "agentId": "a", "issuer": URL}
    stated["verificationEndpoint"] = claims["revocations"]
    return [*segments(certificate), json.dumps(header).encode(), json.dumps(stated).encode()]


PIECES = {"chain": _links(), "card": _card(), "list": segments(revocation.write(["a"], ROOT, FAR))}


def _seeds():
    seeds = [
        case(f"{kind} {number}", piece)
        for kind in ("chain", "chain", "chain", "card", "list")
        for number, piece in enumerate(PIECES[kind])
    ]
    texts = dict.fromkeys(
        ("agent", "prev", "task", "request", "caller", "result", "constraints"), "a"
    )
    receipt = texts | {"seq": 1, "iat": 1, "state": "TASK_STATE_FAILED"}
    override = {"pattern": "/a/**/*", "terms": {"caching": "permitted"}, "user_agent": "did:a*"}
    terms = {
        "domain": "a",
        "publisher_name": "A",
        "default_terms": {},
        "path_overrides": [override],
    }
    refusal = frames.ErrorFrame.of(UnavailableError("Busy", metadata={"a": "b"}))
    return [
        *seeds,
        case("token", _chain(PIECES["chain"]).encode()),
        case("payload", receipt),
        case("receipt", ReceiptSigner([ROOT]).sign(json.dumps(receipt).encode())),
        case("aps", ApsTxt.sign(terms, ROOT.material.as_dict(private=True)).document),
        case("frame", protojson.encode(frames.Frame(id="1", error=refusal))),
    ]


@contextlib.contextmanager
def opened():
    judge = ChainVerifier(PRINCIPALS, Settings.load({}, url=URL, **SETTINGS), None)
    readers = {
        "chain": lambda pieces: judge.admit(_chain(pieces), LAST.thumbprint),
        "token": lambda body: judge.admit(body.decode("latin-1"), LAST.thumbprint),
        "card": _read_card,
        "list": _read_list,
        "payload": lambda body: _read_receipt(protojson.encode(ReceiptSigner([ROOT]).sign(body))),
        "receipt": _read_receipt,
        "aps": _read_aps,
        "frame": _read_frame,
    }

    def check(case):
        kind, _, number = case.reader.partition(" ")
        given = case.body
        if number:
            given = list(PIECES[kind])
            given[int(number)] = case.body
        try:
            return runner.run(readers[kind](given)) or True
        except DeputeError as error:
            str(error).encode()  # It will be sent or printed.
            return False

    with asyncio.Runner() as runner:
        seeds = _seeds()
        assert all(map(check, seeds)), "A seed is no longer accepted"
        yield seeds, check


def _chain(pieces):
    first = signed(*pieces[:2], ROOT)
    parent = sha256(first.rpartition(".")[0].encode()).encode()
    return first + SEPARATOR + signed(pieces[2], pieces[3].replace(b"PARENT", parent), MIDDLE)


async def _read_card(pieces):
    extension = {"uri": IDENTITY, "params": {"verifiedIdentity": "STATED"}}
    card = {k: v for k, v in full_card(URL).items() if not k.startswith("security")}
    stated = pieces[3].replace(b"CERTIFICATE", signed(*pieces[:2], ROOT).encode())
    document = json.dumps(card | {"capabilities": {"extensions": [extension]}}).encode()
    card = plain(document.replace(b'"STATED"', stated))
    protected, _, signature = signed(pieces[2], forms(card)[0].payload, LAST).split(".")
    card["signatures"] = [{"protected": protected, "signature": signature}]
    protojson.encode((await verify_without_recheck(CARDS, card, SETS)).identity.summary())


async def _read_list(pieces):
    with _refusing():
        await revocation.read(signed(*pieces, ROOT)).signer(certifiers_of(CARDS)[0], SETS, 0)


async def _read_receipt(document):
    if protojson.nests_deeper(document, 128):
        return  # It arrives within a reply, whose nesting is bounded.
    with _refusing():
        await ReceiptVerifier(Trust(keys=ROOT.public()), None).accept(
            SignedReceipt.read(protojson.parse(document))
        )


async def _read_aps(body):
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        document = json.loads(body)
        body = json.dumps(document | {"signature": _aps_signature(document)})
    ApsTxt.read(body).terms("/a/b/c", "did:aps:z")


def _aps_signature(document):
    return ROOT.sign(aps_signed_bytes(document)).hex()


async def _read_frame(body):
    sealed = AESGCM(bytes(32)).encrypt(bytes(12), body, None)
    with contextlib.suppress(frames.BrokenSealError):
        if refusal := frames.Frames(bytes(32)).open(sealed).error:
            refusal.error().details()


@contextlib.contextmanager
def _refusing():
    """For the readers that refuse with a plain `ValueError`."""
    try:
        yield
    except ValueError as error:
        if type(error) is not ValueError:
            raise
        raise DeputeError(str(error)) from None
