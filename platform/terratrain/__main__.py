from terratrain.cli.main import main

main()
