"""Reads a server's probes and metrics, as a platform and Prometheus would."""

import aiohttp
from prometheus_client.parser import text_string_to_metric_families


async def get(url, **options):
    """The status and the text, over a connection of their own."""
    async with aiohttp.ClientSession() as http, http.get(url, **options) as reply:
        return reply.status, await reply.text()


class Scrape:
    def __init__(self, text):
        families = text_string_to_metric_families(text)
        self.samples = [sample for family in families for sample in family.samples]

    def __call__(self, name, **labels):
        """The sum of the series with these labels, or `None` if there is none."""
        values = [
            each.value
            for each in self.samples
            if each.name == f"depute_{name}" and labels.items() <= each.labels.items()
        ]
        return sum(values) if values else None


async def scrape(url, **options):
    status, text = await get(f"{url}/metrics", **options)
    assert status == 200, text
    return Scrape(text)
