"""What moat-serve and moat-mcp share: API keys, and a listener that bounds its clients."""
