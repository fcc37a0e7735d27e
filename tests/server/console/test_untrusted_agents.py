# ruff: noqa: F811
import base64

from playwright.async_api import expect

from depute.protocol.extensions import SCHEMAS
from tests.support.browser import page  # noqa: F401
from tests.support.scripted import CARD_PATH, scripted

SCRIPT = "javascript:alert(1)"


class Markup:
    """Gives each field markup of its own, so that each can be looked for on the page."""

    def __init__(self):
        self.given = []

    def __call__(self):
        self.given.append(f"\"'><img class=planted src=x onerror=alert({len(self.given)})>")
        return self.given[-1]


def schema(m):
    fields = {
        m(): {"type": "string", "description": m()},
        "b": {"title": m(), "enum": [m()]},
        "again": {"$ref": "#/$defs/loop"},
    }
    return {"properties": fields, "$defs": {"loop": {"$ref": "#/$defs/loop"}}}


def card(other, m):
    skill = {"id": m(), "name": m(), "description": m()}
    skill |= {name: [m()] for name in ("tags", "examples", "inputModes", "outputModes")}
    typed = {"uri": SCHEMAS, "params": {"skills": {skill["id"]: {"input": schema(m)}}}}
    made = other.card(
        name=m(),
        description=m(),
        version=m(),
        provider={"organization": m(), "url": SCRIPT},
        documentationUrl=m(),
        iconUrl=f"{other.url}/loaded",
        capabilities={"streaming": True, "extensions": [typed, {"uri": m(), "description": m()}]},
        securitySchemes={m(): {"httpAuthSecurityScheme": {"scheme": m()}}},
        defaultInputModes=[m()],
        defaultOutputModes=[m()],
        signatures=[{"protected": m(), "signature": m()}],
        skills=[skill],
    )
    odd = {name: m() for name in ("url", "protocolBinding", "protocolVersion", "tenant")}
    return made | {"supportedInterfaces": [*made["supportedInterfaces"], odd]}


def task(other, m):
    def file(kind, text):
        return {"raw": base64.b64encode(text.encode()).decode(), "mediaType": kind, "filename": m()}

    parts = [
        {"text": m()},
        {"data": {m(): m()}},
        {"url": SCRIPT, "mediaType": m()},
        {"url": f"{other.url}/loaded", "mediaType": "image/png"},
        file("text/html", f"<script>alert(1)</script>{m()}"),
        file("image/svg+xml", f"<svg xmlns='http://www.w3.org/2000/svg' onload='alert(1)'/>{m()}"),
    ]
    question = {"messageId": "q", "role": "ROLE_AGENT", "parts": [{"text": m()}]}
    question["metadata"] = {SCHEMAS: {"answer": schema(m)}}
    return {
        "id": m(),
        "contextId": m(),
        "status": {"state": "TASK_STATE_INPUT_REQUIRED", "message": question},
        "artifacts": [{"artifactId": "a", "name": m(), "description": m(), "parts": parts}],
        "history": [{"messageId": "h", "role": "ROLE_USER", "parts": [{"text": m()}]}],
    }


async def test_markup_in_every_field_stays_text(console, page):
    m, seen = Markup(), []

    async def look():
        await page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
        await expect(page.locator("details:not(.tl-row, :has(> .unfolded))")).to_have_count(0)
        forbidden = ".planted, main :is(img, script, iframe, object), a[href^=javascript]"
        await expect(page.locator(forbidden)).to_have_count(0)
        seen.append(await page.locator("body").text_content())

    async with scripted() as other:
        made = task(other, m)
        other.on(CARD_PATH, card(other, m))
        other.on("SendStreamingMessage", [{"task": made}])
        other.on("GetTask", made)
        other.on("ListTasks", {"tasks": [made]})
        other.on("CancelTask", {"error": {"code": -32002, "message": m()}})
        await page.goto(await console("-a", other.url))
        await page.get_by_role("button", name="Send").click()
        await page.get_by_role("button", name="Cancel task").click()
        await expect(page.get_by_role("alert")).to_be_visible()
        await look()
        steps = (("Card", "Not verified"), ("Tasks", "1 task"), ("planted", "Artifacts"))
        for link, text in steps:
            await page.get_by_role("link", name=link).click()
            await expect(page.get_by_role("main")).to_contain_text(text)
            await look()
        # In JSON the first quote is escaped, which leaves the rest as it is.
        assert [each for each in m.given if not any(each in text for text in seen)] == []
        assert other.asked("/loaded") == []


async def test_another_origin_can_neither_drive_nor_frame_the_console(console, page):
    attempt = """async (url) => {
        const body = JSON.stringify({action: "send", message: {
            messageId: "1", role: "ROLE_USER", parts: [{text: "forged"}]}});
        const headers = {"content-type": "application/json", "x-depute-console": "1"};
        const [page, token] = url.split("?token=");
        headers.authorization = `Bearer ${token}`;
        const tried = (options) => fetch(page + "/api", {method: "POST", body, ...options})
            .then((reply) => reply.text(), () => "blocked");
        return [await tried({headers}), await tried({mode: "no-cors"})];
    }"""
    async with scripted() as other:
        other.on("/site", {})
        other.on("SendStreamingMessage", {"error": {"code": -32602, "message": "Reached"}})
        url = await console("-a", other.url)
        tab = await page.context.new_page()
        await tab.goto(f"{other.url}/site")
        assert await tab.evaluate(attempt, url) == ["blocked", "blocked"]
        assert other.asked("SendStreamingMessage") == []
        async with tab.expect_console_message(lambda said: "frame-ancestors" in said.text):
            framing = "src => document.body.append(Object.assign(document.createElement('iframe'), {src}))"  # noqa: E501
            await tab.evaluate(framing, url)
        await page.goto(url)
        assert "Reached" in (await page.evaluate(attempt, url))[0]
