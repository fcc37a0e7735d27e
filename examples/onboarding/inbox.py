"""Receives the HR agent's webhooks, and prints them: uvicorn inbox:receiver --port 8002"""

import os

from depute import TaskArtifactUpdateEvent
from depute.push import Receiver


def show(event):
    if isinstance(event, TaskArtifactUpdateEvent):
        print("webhook: result", event.data, flush=True)
    else:
        print("webhook:", event.state.name, ascii(event.text) if event.text else "", flush=True)


receiver = Receiver(show, url=os.environ.get("INBOX_URL", "http://127.0.0.1:8002"))
