# uvloop and the asyncio clients on the newest Python too.
mapfile -t requirements < <(listed pip | grep -E '^(aiohttp|asyncpg|fastapi|greenlet|httpx|redis|sqlalchemy|uvloop)$')
once venv-newest/bin/python python_environment venv-newest "$CACHE/python-newest/bin/python" "${requirements[@]}"

# The last AnyIO whose threads belong to one loop, and a uvloop whose loop has a kernel thread.
once pylib/anyio-4.16 python_library anyio-4.16 'anyio==4.16.0'
once pylib/uvloop-0.21 python_library uvloop-0.21 'uvloop==0.21.0'
