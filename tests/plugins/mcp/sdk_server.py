"""A server made with the mcp package. Run as a script, it serves stdio."""

import asyncio
import os

from mcp.server.mcpserver import Context, Image, MCPServer


def make_server():
    server = MCPServer("sample")
    server.began, server.cancelled = asyncio.Event(), asyncio.Event()

    @server.tool()
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    @server.tool()
    def picture() -> Image:
        return Image(data=b"\x89PNG\0", format="png")

    @server.tool()
    def big() -> str:
        return "x" * 2**21

    @server.tool()
    def version(ctx: Context) -> str:
        return ctx.request_context.protocol_version

    @server.tool()
    def whoami(ctx: Context) -> str:
        return ctx.request_context.request.headers["authorization"]

    @server.tool()
    async def count(ctx: Context) -> str:
        await ctx.report_progress(1, 2, "half")
        return "counted"

    @server.tool()
    async def grow(ctx: Context) -> str:
        server.add_tool(os.getpid, name="grown", description="New.")
        await ctx.notify_tools_changed()
        await ctx.session.send_tool_list_changed()
        return "grew"

    @server.tool()
    async def hang() -> str:
        server.began.set()
        try:
            await asyncio.Event().wait()
        finally:
            server.cancelled.set()

    @server.resource("note://greeting")
    def greeting() -> str:
        return "Hello."

    return server


if __name__ == "__main__":
    make_server().run()
