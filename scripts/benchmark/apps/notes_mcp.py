"""An MCP server on the official SDK, which keeps notes in SQLite."""

import sqlite3
from contextlib import closing

from mcp.server.mcpserver import MCPServer  # type: ignore[import-not-found]

server = MCPServer("notes")


def _query(sql: str, *values: str) -> list[str]:
    with closing(sqlite3.connect("notes.db", timeout=30)) as database, database:
        return [text for (text,) in database.execute(sql, values)]


def add_note(text: str) -> list[str]:
    return _query("insert into notes values (?) returning text", text)


def find_notes(word: str) -> list[str]:
    return _query("select text from notes where text like ? limit 20", f"%{word}%")


_query("create table if not exists notes (text)")
server.add_tool(add_note)
server.add_tool(find_notes)
app = server.streamable_http_app(stateless_http=True)
