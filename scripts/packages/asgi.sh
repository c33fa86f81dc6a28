# uvloop and the asyncio clients on the newest Python too.
mapfile -t requirements < <(listed pip | grep -E '^(aiohttp|asyncpg|fastapi|greenlet|httpx|redis|sqlalchemy|uvloop)\W=')
once venv-newest/bin/python python_environment venv-newest python-newest "${requirements[@]}"
