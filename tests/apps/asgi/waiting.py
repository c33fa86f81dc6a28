"""Coroutines that wait between two jobs (`idle_`), or with one in hand (`busy_`)."""

import asyncio
from contextlib import suppress

stop, jobs, LONG = asyncio.Event(), asyncio.Queue(), 600


def claim():
    return 7


def finish(*_):
    return False


async def pause():
    await asyncio.sleep(LONG)


async def do(job):
    await asyncio.sleep(LONG)
    finish(job)


async def idle_after_its_work():
    rounds = 0
    while True:
        try:
            finish(claim())
        except OSError:
            continue
        rounds += 1
        await pause()


async def idle_before_its_work():
    while not stop.is_set():
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(stop.wait(), LONG)
        finish(claim())
    finish()


async def idle_with_nothing_to_do():
    while True:
        if not (job := finish()):
            await asyncio.sleep(LONG)
            continue
        await do(job)


async def idle_at_a_queue():
    while True:
        job = await jobs.get()
        if job is None:
            break
        finish(job)


async def idle_until_the_shutdown():
    await stop.wait()
    finish()


async def idle_until_cancelled():
    try:
        await asyncio.Future()
    finally:
        finish()


async def idle_over_other_tasks():
    await asyncio.gather(idle_at_a_queue(), idle_after_its_work())


async def busy_midway():
    while True:
        job = claim()
        await asyncio.sleep(LONG)
        finish(job)


async def busy_in_a_call():
    while True:
        await do(claim())


async def busy_with_a_job_from_the_loops_test():
    while job := claim():
        await asyncio.sleep(LONG)
        finish(job)


async def busy_with_a_job_from_the_last_round():
    job = claim()
    while True:
        await asyncio.sleep(LONG)
        finish(job)
        job = claim()


async def busy_with_more_jobs_to_come():
    while True:
        for job in [claim(), claim()]:
            finish(job)
            await asyncio.sleep(LONG)


async def busy_polling_for_one_job():
    job = claim()
    while True:
        if finish(job):
            return
        await asyncio.sleep(LONG)


async def busy_filling_a_batch():
    batch = [claim()]
    while True:
        batch.append(await jobs.get())
        if len(batch) > 9:
            finish(batch)
            batch.clear()


async def busy_at_a_queue_with_a_job():
    while True:
        job = claim()
        finish(job, await jobs.get())


async def busy_once():
    await asyncio.sleep(LONG)
    finish()


async def busy_on_a_future():
    while True:
        finish()
        reply = asyncio.Future()
        await reply
