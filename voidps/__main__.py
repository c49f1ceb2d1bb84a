from voidps.cli import main

main()
