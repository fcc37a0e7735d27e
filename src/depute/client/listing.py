"""The result of `Client.list`."""

from collections.abc import AsyncIterator, Awaitable, Callable, Generator
from typing import Any

from depute.protocol.errors import InvalidAgentResponseError
from depute.protocol.model import Task
from depute.protocol.requests import ListTasksResponse


class TaskPage(list[Task]):
    """One page of tasks, newest first. `next_page_token` is empty on the last."""

    def __init__(self, response: ListTasksResponse) -> None:
        super().__init__(response.tasks)
        self.next_page_token = response.next_page_token
        self.page_size = response.page_size
        self.total_size = response.total_size


class Listing:
    """Await it for one page, or iterate over it for every task."""

    def __init__(self, fetch: Callable[[str], Awaitable[ListTasksResponse]], token: str) -> None:
        self._fetch = fetch
        self._token = token

    def __await__(self) -> Generator[Any, None, TaskPage]:
        return TaskPage((yield from self._fetch(self._token).__await__()))

    async def __aiter__(self) -> AsyncIterator[Task]:
        token, used = self._token, set()
        while token not in used:
            used.add(token)
            page = await self._fetch(token)
            for task in page.tasks:
                yield task
            if not (token := page.next_page_token):
                return
        raise InvalidAgentResponseError("The agent's pages of tasks go round in a circle")
