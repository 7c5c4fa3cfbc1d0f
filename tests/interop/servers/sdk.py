"""A server on the official Python SDK, 1.x or 2.x. With a port it serves HTTP."""

import sys

try:
    from mcp.server.mcpserver import Context, MCPServer

    server, is_old = MCPServer("shop"), False
except ImportError:
    from mcp.server.fastmcp import Context, FastMCP

    server, is_old = FastMCP("shop", port=int([*sys.argv, 0][1])), True


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
async def work(ctx: Context) -> str:
    await ctx.report_progress(1, 2, "halfway")
    return "worked"


@server.resource("menu://today")
def menu() -> str:
    return "millet buns"


@server.prompt()
def brief(shop: str) -> str:
    return f"You work at {shop}."


if len(sys.argv) == 1:
    server.run()
else:
    server.run("streamable-http", **({} if is_old else {"port": int(sys.argv[1])}))
