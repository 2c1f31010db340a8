"""moat-mcp: a sandbox as the tools of an MCP server. See docs/mcp.md."""
