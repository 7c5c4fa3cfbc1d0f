"""A desk behind two guardrail agents on the OpenAI Agents SDK. It prints the milliseconds until the first word."""

import asyncio
import sys
import time
from typing import Any

from agents import Agent, GuardrailFunctionOutput, InputGuardrail, Runner, set_default_openai_api, set_tracing_disabled


async def ask_guard(_context: Any, _agent: Any, message: Any) -> GuardrailFunctionOutput:
    result = Runner.run_streamed(Agent(name="Guard", instructions="You are a guard.", model="m"), message)
    async for _ in result.stream_events():
        pass
    return GuardrailFunctionOutput(None, tripwire_triggered="true" in result.final_output)


async def main(message: str) -> None:
    refunds: Agent[None] = Agent(name="Refunds", instructions="You answer at once.", model="m")
    guardrails = [InputGuardrail(ask_guard), InputGuardrail(ask_guard)]
    triage: Agent[None] = Agent(
        name="Triage", instructions="You are triage.", model="m", handoffs=[refunds], input_guardrails=guardrails
    )

    started = time.perf_counter()
    first_word = None
    async for event in Runner.run_streamed(triage, message).stream_events():
        if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
            first_word = first_word or time.perf_counter()
    assert first_word
    print((first_word - started) * 1000)


set_tracing_disabled(True)
set_default_openai_api("chat_completions")
asyncio.run(main(sys.argv[1]))
