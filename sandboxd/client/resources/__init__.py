"""The calls on one sandbox, by topic. The handles in `client.sandbox` have them all."""
