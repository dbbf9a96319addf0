from m3gate.cli.main import main

main()
