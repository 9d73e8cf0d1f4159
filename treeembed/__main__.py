from treeembed.cli.main import run

run()
