"""The benchmark's conversations on the OpenAI Agents SDK. Arguments: the message, how many times, how many at once."""

import asyncio
import sys

from agents import Agent, Runner, function_tool, set_default_openai_api, set_tracing_disabled


@function_tool
async def lookup(key: str) -> str:
    """Look a key up."""
    return f"{key} {'x' * 2000}END_OF_RESULT"


def first_agent(message: str) -> Agent[None]:
    if "turns=" in message:
        return Agent(name="Worker", instructions="You are a worker.", model="m", tools=[lookup])
    expert: Agent[None] = Agent(name="Expert", instructions="You are the expert.", model="m", tools=[lookup])
    ask = expert.as_tool("expert", "Ask the expert.", on_stream=lambda _: None)
    refunds: Agent[None] = Agent(name="Refunds", instructions="You do refunds.", model="m", tools=[lookup, ask])
    return Agent(name="Triage", instructions="You are triage.", model="m", handoffs=[refunds])


async def main(message: str, count: int, jobs: int) -> None:
    agent, places = first_agent(message), asyncio.Semaphore(jobs)

    async def converse() -> None:
        async with places:
            result = Runner.run_streamed(agent, message, max_turns=10_000)
            async for _ in result.stream_events():
                pass
            print(result.final_output)

    await asyncio.gather(*(converse() for _ in range(count)))


set_tracing_disabled(True)
set_default_openai_api("chat_completions")
asyncio.run(main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))
