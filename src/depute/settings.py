"""The settings of a served agent: each is a keyword, a flag and a `DEPUTE_*` variable."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 8000
    grpc_port: int | None = None
    url: str | None = None
    store: str = "sqlite:///depute.db"
    allow_anonymous: bool = False
    allow_outbound: tuple[str, ...] = ("public",)
    dedupe: bool = True
    max_body: int = 16 * 2**20
    max_depth: int = 64
    max_parts: int = 1000
    max_running: int = 1000
    max_queued: int = 10_000
    max_file: int = 64 * 2**20
    keep_alive: float = 15.0
    grace: float = 8.0
    lease: float = 4.0

    @classmethod
    def load(cls, **given: object) -> "Settings":
        return cls(**given)  # type: ignore[arg-type]
