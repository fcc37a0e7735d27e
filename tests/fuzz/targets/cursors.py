"""Page tokens and event ids, through the app. A page token is mutated inside its base64 too."""

import base64
import contextlib
import json

from depute.protocol.errors import InvalidParamsError
from depute.registry.queries import ResultPage
from tests.fuzz.cases import case
from tests.fuzz.operations import KEY, asking

HEADERS = {":verb": "GET", "x-api-key": KEY, "a2a-version": "1.0"}
PATHS = {
    "tasks": "/tasks",
    "configs": "/tasks/WAITING/pushNotificationConfigs",
    "waiting": "/tasks/WAITING:subscribe",
    "done": "/tasks/DONE:subscribe",
}


@contextlib.contextmanager
def opened():
    def check(case):
        token = base64.urlsafe_b64encode(case.body).decode() if case.body else ""
        texts = {"?pageToken": token, "?pageSize": "1"} | case.texts
        if case.reader in PATHS:
            return ask(HEADERS | {":path": PATHS[case.reader]} | texts)
        with contextlib.suppress(InvalidParamsError):
            page = ResultPage.parse(10, texts["?pageToken"], "query")
            assert 0 <= page.start < page.end
        return None

    with asking() as ask:
        for reader in PATHS:
            check(case(reader))
        token = json.loads(check(case("tasks")))["nextPageToken"]
        onward = ResultPage.parse(10, "", "query").next_token(11)["pageToken"]
        seeds = [case("tasks", base64.urlsafe_b64decode(token + "=="))] * 3
        seeds += [case("tasks", b"", {"?pageToken": token, "?pageSize": "2"})]
        seeds += [case("configs", b"", {"?pageToken": "0", "?pageSize": "2"})]
        seeds += [case("registry", b"", {"?pageToken": onward})]
        seeds += [case(each, b"", {"last-event-id": "2"}) for each in ("waiting", "done")]
        yield seeds, check
