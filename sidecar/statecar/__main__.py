from statecar.cli.main import main

main()
