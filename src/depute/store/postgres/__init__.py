"""The PostgreSQL driver, on asyncpg."""
