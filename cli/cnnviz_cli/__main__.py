from cnnviz_cli.app import main

main()
