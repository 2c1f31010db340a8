from runmoat.serve.main import main

main()
