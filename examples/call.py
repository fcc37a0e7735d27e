"""Sends one message to an agent, and answers its questions: python call.py URL TEXT"""

import sys

from depute import SyncClient, Task, TaskState

url, text = sys.argv[1:]
with SyncClient(url) as remote:
    result = remote.send(text)
    while isinstance(result, Task) and result.state is TaskState.INPUT_REQUIRED:
        result = remote.send(input(f"{result.text} "), task_id=result.id)
    print(result.text or result.data)
