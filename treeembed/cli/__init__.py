"""The command line: argument parsing, logging, printing and exit statuses."""
