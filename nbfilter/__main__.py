from nbfilter.cli.main import main

main(prog_name="nbfilter")
