from rackbench.cli.main import main

main()
