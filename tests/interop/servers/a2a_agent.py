"""An agent on the official A2A SDK. The message says how it answers."""

import asyncio
import sys

import uvicorn
from a2a.helpers import new_task_from_user_message, new_text_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard, AgentInterface, Part
from starlette.applications import Starlette


class Agent(AgentExecutor):
    async def execute(self, context, event_queue):
        text = context.get_user_input()
        if text == "message":
            return await event_queue.enqueue_event(new_text_message("A plain message."))
        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        if text == "fail":
            return await task.failed(task.new_agent_message([Part(text="No stock.")]))
        if text == "ask":
            return await task.requires_input(task.new_agent_message([Part(text="Which size?")]))
        await asyncio.sleep(60 if text == "hang" else 0)
        await task.add_artifact([Part(text=f"Heard {text}.")])
        await task.complete()

    async def cancel(self, context, event_queue):
        raise NotImplementedError


binding, port = sys.argv[1], int(sys.argv[2])
interface = AgentInterface(url=f"http://127.0.0.1:{port}", protocol_binding=binding, protocol_version="1.0")
card = AgentCard(name="Stock", description="Knows the stock.", version="1", supported_interfaces=[interface])
handler = DefaultRequestHandler(agent_executor=Agent(), task_store=InMemoryTaskStore(), agent_card=card)
routes = create_jsonrpc_routes(handler, "/") if binding == "JSONRPC" else create_rest_routes(handler)
uvicorn.run(Starlette(routes=[*create_agent_card_routes(card), *routes]), port=port, log_level="error")
