"""Makes the values of `inject` for one call, and waits for the user's asynchronous code."""

from __future__ import annotations

import contextlib
import functools
import inspect
import threading
from typing import Any


def provide(source: Any, stack: contextlib.ExitStack) -> Any:
    """Returns `source` itself, or what it gives if it is a function.

    A function that yields goes on when `stack` is closed, and sees the call's exception if there was one.
    """
    if not inspect.isroutine(source):
        return source

    # `contextmanager` may be on the function already, and then keeps the generator as `gen`.
    made = source()
    generator = getattr(made, "gen", made) if type(made).__module__ == "contextlib" else made
    if inspect.isgenerator(generator):
        return stack.enter_context(contextlib.contextmanager(lambda: generator)())
    if inspect.isasyncgen(generator):
        manager = contextlib.asynccontextmanager(lambda: generator)()
        value = finished(manager.__aenter__())
        stack.push(lambda *error: finished(manager.__aexit__(*error)))
        return value
    return finished(made)


def finished(result: Any) -> Any:
    """Waits for a coroutine, and runs an asynchronous generator to its end."""
    if inspect.isasyncgen(result):
        result = collect(result)
    if inspect.iscoroutine(result):
        import asyncio

        with loop_lock:
            loop = event_loop()
        result = asyncio.run_coroutine_threadsafe(result, loop).result()
    return result


async def collect(generator: Any) -> list[Any]:
    return [item async for item in generator]


loop_lock = threading.Lock()


@functools.cache
def event_loop() -> Any:
    """All coroutines share one event loop, so that they can share a client."""
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop
