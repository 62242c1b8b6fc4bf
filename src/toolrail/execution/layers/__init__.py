"""What happens round a call whatever the policies say. Each `wrap` puts one handler round another."""
