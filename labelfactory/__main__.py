from labelfactory.cli.main import main

main()
