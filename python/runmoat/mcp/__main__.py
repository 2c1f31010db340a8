from runmoat.mcp.main import main

main()
