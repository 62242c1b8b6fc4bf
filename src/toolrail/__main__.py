from toolrail.cli import main

main()
