"""`depute console` serves only whoever has the address that it printed."""
# ruff: noqa: F811

from playwright.async_api import expect

from tests.support.browser import page  # noqa: F401
from tests.support.scripted import scripted
from tests.support.served import message


async def test_without_the_secret_nobody_can_use_the_credentials(console, ask):
    async with scripted() as other:
        url = await console("-a", other.url, "--bearer", "command-secret")
        bare = url.partition("?")[0]
        for each in (bare, f"{bare}?token=wrong"):
            assert (await ask(each, "send", message=message("hi")))["status"] == 401
        assert other.asked("SendStreamingMessage") == []
        assert (await ask(url, "hello", {"Host": "rebound.example"}))["status"] == 403
        assert (await ask(url, "hello"))["status"] == 200


async def test_the_printed_address_opens_the_page_and_is_not_left_in_view(console, page):
    async with scripted() as other:
        url = await console("-a", other.url, "--bearer", "command-secret")
        bare = url.partition("?")[0]
        await page.goto(bare)
        await expect(page.get_by_text("This console is locked")).to_be_visible()
        await page.goto(f"{url}#/card")
        await expect(page.get_by_role("link", name="Chat")).to_be_visible()
        assert page.url == f"{bare}#/card"
        tab = await page.context.new_page()
        await tab.goto(bare)
        await expect(tab.get_by_role("button", name="Send")).to_be_visible()
        # A cookie would go to every port of this machine, another user's too.
        assert await page.context.cookies() == []
