"""The command line: parse, call one library function, print. Heavy imports wait inside each command."""
