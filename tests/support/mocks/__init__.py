"""Stand-ins on loopback for the services that apps' libraries talk to."""
