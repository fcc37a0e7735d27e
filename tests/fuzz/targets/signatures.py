"""The headers of signed requests, through the app. SIGNATURE stands for a true one."""

import base64
import contextlib
import hashlib
import itertools
import re
import time
from datetime import UTC, datetime

from depute.auth import Signed
from depute.trust import Signer, Trust
from depute.trust.keys import new_jwk
from depute.trust.requests.message import Request, SignatureError, dictionary, signature_base
from tests.fuzz.cases import case
from tests.fuzz.jws import key_of
from tests.fuzz.served import SETTINGS, on_the_wire, serving
from tests.support.signed_requests import who_agent

SIGNER, EC_SIGNER = Signer(key_of("ann")), Signer(new_jwk("ES256") | {"kid": "bob"})
HOST, PATH, QUERY = "127.0.0.1:8000", "/tasks", "pageSize=1"
SENT = {":verb": "GET", ":path": PATH, "?pageSize": "1", "a2a-version": "1.0"}


@contextlib.contextmanager
def opened():
    table = {"ann": SIGNER.key.public(), "bob": EC_SIGNER.key.public()}
    agents = {
        "table": who_agent(Signed(table, agent_signature=True)),
        "cards": who_agent(Signed(Trust(keys=SIGNER.key.public()))),
    }
    nonces = itertools.count()

    def check(case):
        return asks[case.reader](SENT | _completed(case.texts, next(nonces)))

    with contextlib.ExitStack() as stack:
        asks = {k: stack.enter_context(serving(v.app(**SETTINGS))) for k, v in agents.items()}
        assert b"totalSize" in check(_seeds()[0]), "The seeds are no longer let in"
        yield _seeds(), check


def _seeds():
    headers = SIGNER.sign("GET", f"http://{HOST}{PATH}?{QUERY}", {"a2a-version": "1.0"})
    given = re.sub(
        r'created=\d+;nonce="[^"]*"', 'created=NOW;nonce="NONCE"', headers["signature-input"]
    )
    plain = headers | {"signature-input": given, "signature": "a2a=:SIGNATURE:"}
    more = '"@scheme" "@target-uri" "@request-target" "@query-param";name="pageSize" "host")'
    kinds = ';expires=9999999999;tag="t";a=?1;b=1.5;c=@1;d=%"%c3%a9";e=:AA==:;f=*t/t'
    wide = given.replace(")", f" {more}") + kinds
    digests = f"sha-512=:{base64.b64encode(hashlib.sha512().digest()).decode()}:, md5=1"
    two = {"signature-input": f"{given}, b{given}", "signature": "a2a=:SIGNATURE:, ba2a=:AA==:"}
    card = {"a2a-agent-card": "https://ann.invalid/card.json"}
    return [
        case("table", b"", plain),
        case("table", b"", plain | {"signature-input": wide, "host": HOST}),
        case("table", b"", plain | two | {"content-digest": digests}),
        case(
            "cards",
            b"",
            plain | card | {"signature-input": given.replace(")", ' "a2a-agent-card")')},
        ),
        case("table", b"", {"agent-signature": 'keyid="bob", alg=ES256, ts=NOW, sig=:SIGNATURE:'}),
        case("table", b"", {"agent-signature": 'keyid=bob, ts="TODAY", sig="SIGNATURE"'}),
    ]


def _completed(texts, nonce):
    now = {"NOW": int(time.time()), "NONCE": nonce, "TODAY": datetime.now(UTC).isoformat()}
    texts = {k: re.sub("NOW|NONCE|TODAY", lambda m: str(now[m[0]]), v) for k, v in texts.items()}
    seen = {k: on_the_wire(v).decode("latin-1") for k, v in (SENT | texts).items()}
    request = Request("GET", "http", HOST, PATH, QUERY, lambda name: seen.get(name, ""))
    signature = b""
    with contextlib.suppress(SignatureError, LookupError, TypeError, ValueError):
        if "signature-input" in texts:
            described = dictionary(request, "signature-input")["a2a"]
            signature = SIGNER.key.sign(signature_base(request, *described))
        elif made := re.search('ts="?([^",]*)', seen["agent-signature"]):
            text = f"GET {request.target}\n{made[1]}\n{hashlib.sha256().hexdigest()}"
            signature = EC_SIGNER.key.sign(text.encode())
    written = base64.b64encode(signature).decode()
    return {name: text.replace("SIGNATURE", written) for name, text in texts.items()}
