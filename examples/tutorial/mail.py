import time
from pathlib import Path


def send_mail(text: str, key: str) -> None:
    """Stands in for a slow mail service, which ignores a request whose key it has seen."""
    letter = Path(f"mail-{key}.txt")
    if letter.exists():
        print("This mail was sent already", flush=True)
        return
    letter.write_text(text, "utf-8")
    print("Mail sent, waiting for the confirmation", flush=True)
    time.sleep(20)
