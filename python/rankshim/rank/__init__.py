"""What runs on a rank: a pytest session that runs tests as the service tells it to."""
