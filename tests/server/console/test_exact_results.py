# ruff: noqa: F811
"""The page shows a result as it was sent."""

from playwright.async_api import expect

from depute import Part
from tests.support.browser import page  # noqa: F401
from tests.support.skills import agent_of


async def test_separate_texts_are_apart_and_a_large_integer_is_sent_whole(serve, page):
    async def count(id: int, note: str = ""):
        yield "Total: "
        yield [Part(text=str(id)), Part(text="34")]
        yield " left"

    await page.goto(f"{(await serve(agent_of(count))).url}/console")
    await page.get_by_label("Id").fill("1234567890123456789")
    await page.keyboard.press("Enter")
    texts = page.locator(".artifact p.text")
    await expect(texts).to_have_text(["Total: 1234567890123456789", "34 left"])


async def test_a_large_integer_in_a_result_is_shown_whole(serve, page):
    async def find(text: str):
        return {"id": 1234567890123456789}

    await page.goto(f"{(await serve(agent_of(find))).url}/console")
    await page.get_by_label("Message").fill("go")
    await page.keyboard.press("Enter")
    await expect(page.locator(".artifact")).to_contain_text("1234567890123456789")
