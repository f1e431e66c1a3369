"""What the tests and the benchmark share: daemons, servers, made-up ads, and the command."""
